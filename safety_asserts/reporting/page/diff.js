const form = document.getElementById("filters");
const flips = [...document.querySelectorAll("article")];
const pictures = [...document.querySelectorAll(".picture")];

function filter() {
  const { change, category, search, count } = form.elements;
  for (const flip of flips) {
    flip.hidden =
      !["", flip.dataset.change].includes(change.value) ||
      !["", flip.dataset.category].includes(category.value) ||
      !flip.textContent.toLowerCase().includes(search.value.toLowerCase());
  }
  count.value = `${flips.filter((flip) => !flip.hidden).length} of ${flips.length} shown`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.elements.reveal?.addEventListener("change", (event) => {
  for (const picture of pictures) picture.classList.toggle("shown", event.target.checked);
});
for (const picture of pictures) picture.addEventListener("click", () => picture.classList.toggle("shown"));
filter();
