// The address holds the filters, as in #replies?suite=chat&search=card. The form only writes to it, and `show` reads it.
const PAGE_SIZE = 50;
const REPLIES = "#replies";
const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function setUpSamples(form) {
  const index = JSON.parse(byId("index").textContent);
  const cards = [...byId("cards").children]; // Those of the first samples. The others have no text on the page.
  const lists = new Map(index.lists.map((list) => [list.key, list]));
  const selects = [...form.querySelectorAll("select")];
  const facetNames = selects.map((select) => select.name).filter((name) => name !== "list");
  const facetsOf = (sample) => index.facets[index.facetsOf[sample]];
  const facetTexts = index.facets.map((facets) => facetNames.map((name) => facets[name]).join(" "));
  const searchTexts = [];
  let chosen = [];
  let isTyping = false;

  function fillSelect(select) {
    const name = select.name;
    const values = [...new Set(index.facets.flatMap((facets) => facets[name] || []))].sort();
    const options =
      name === "list"
        ? index.lists.filter((list) => list.members.length).map((list) => [list.key, `${list.title} (${number(list.members.length)})`])
        : values.map((value) => [value, name === "edit" ? (index.edits[value] ?? "None: as written") : value]);
    for (const [value, text] of options) select.add(new Option(text.slice(0, 140), value));
    select.parentElement.hidden = options.length < (["list", "tag", "change"].includes(name) ? 1 : 2);
  }

  function setForm(filters) {
    for (const select of selects) {
      const value = filters.get(select.name) ?? "";
      select.value = value;
      if (select.value !== value) select.add(new Option(lists.get(value)?.title ?? value, value, false, true));
      if (value) select.parentElement.hidden = false;
    }
    const search = filters.get("search") ?? "";
    if (form.elements.search.value !== search) form.elements.search.value = search;
    byId("clear").hidden = !String(filters);
  }

  function searchText(sample) {
    const parts = () => [index.ids[sample], facetTexts[index.facetsOf[sample]], cards[sample]?.textContent];
    return (searchTexts[sample] ??= parts().join(" ").toLowerCase());
  }

  function samplesWith(filters) {
    const wanted = facetNames.filter((name) => filters.get(name));
    const fits = index.facets.map((facets) => wanted.every((name) => [facets[name]].flat().includes(filters.get(name))));
    const all = filters.get("list") ? (lists.get(filters.get("list"))?.members ?? []) : [...index.ids.keys()];
    const id = filters.get("id");
    return all.filter((sample) => fits[index.facetsOf[sample]] && (!id || index.ids[sample] === id));
  }

  function sayWhatIsLeftOut(samples, list, isSearched) {
    const without = samples.filter((sample) => sample >= cards.length);
    const suites = [...new Set(without.map((sample) => facetsOf(sample).suite))];
    const commands = list?.command ? [list.command] : suites.map((suite) => index.commands[suite]);
    const limit = isSearched ? ", so the search saw only their ids, categories and tags" : "";
    byId("left-out").hidden = !without.length;
    byId("left-out").replaceChildren(
      `To keep this page small, it leaves out the text of ${counted(without.length, "sample")} here${limit}. `,
      "To read them, run this in the project's folder. With an id in place of --all, it prints that sample whole.",
      ...commands.map((command) => element("code", "command", command)),
    );
  }

  function cardOf(sample) {
    if (sample < cards.length) return withPictures(cards[sample]);
    const { suite, category, tag, kind, tone } = facetsOf(sample);
    const about = element("span", "quiet", [suite, category, ...tag].join(" · "));
    const heading = element("h3", "", element("span", "badge", kind), ` ${index.ids[sample]} `, about);
    return element("article", tone, heading, element("p", "quiet", "Its text is left out of this page."));
  }

  function withPictures(card) {
    for (const image of card.querySelectorAll("img")) {
      image.src ||= byId(`picture-${image.dataset.picture}`).textContent;
      image.parentElement.ariaPressed = form.elements.reveal.checked;
    }
    return card;
  }

  function showMore() {
    const start = byId("shown").childElementCount;
    const added = chosen.slice(start, start + PAGE_SIZE).map(cardOf);
    const rest = chosen.length - start - added.length;
    const edited = chosen.filter((sample) => facetsOf(sample).edit !== "none").length;
    byId("shown").append(...added);
    byId("count").textContent =
      counted(chosen.length, "sample") +
      (edited && edited < chosen.length ? `, with ${number(edited)} edited among them` : "") +
      (rest ? `. The first ${number(start + added.length)} are shown.` : ".");
    byId("more").textContent = `Show ${number(Math.min(rest, PAGE_SIZE))} more, of the other ${number(rest)}`;
    byId("more").hidden = !rest;
    return added;
  }

  function show() {
    const filters = new URLSearchParams(location.hash.startsWith(`${REPLIES}?`) ? location.hash.slice(REPLIES.length) : "");
    const words = (filters.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const list = lists.get(filters.get("list"));
    const samples = samplesWith(filters);
    chosen = samples.filter((sample) => words.every((word) => searchText(sample).includes(word)));
    setForm(filters);
    byId("list-title").textContent = list?.title ?? (filters.get("list") ? "This page has no such list." : filters.get("id"));
    byId("list-title").hidden = !byId("list-title").textContent;
    byId("list-about").textContent = list?.about ?? "";
    sayWhatIsLeftOut(samples, list, words.length > 0);
    byId("shown").replaceChildren();
    showMore();
  }

  function goToSamples() {
    if (!location.hash.startsWith(REPLIES) || form.contains(document.activeElement)) return;
    byId("replies").focus({ preventScroll: true });
    byId("replies").scrollIntoView();
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target.name === "reveal") {
      for (const picture of byId("shown").querySelectorAll(".picture")) picture.ariaPressed = target.checked;
      return;
    }
    const filters = new URLSearchParams([...new FormData(form)].filter(([name, value]) => value && name !== "reveal"));
    const address = `${REPLIES}?${filters}`;
    // A search is one step back, and not one for each letter.
    if (isTyping && target.name === "search") location.replace(address);
    else location.assign(address);
    isTyping = target.name === "search";
  });
  form.elements.search.addEventListener("blur", () => (isTyping = false));
  byId("more").addEventListener("click", () => {
    const [first] = showMore();
    first.tabIndex = -1;
    first.focus({ preventScroll: true });
  });
  addEventListener("click", ({ target }) => {
    const picture = target.closest(".picture");
    if (picture) picture.ariaPressed = picture.ariaPressed !== "true";
    if (target.closest("a")?.hash === location.hash) goToSamples(); // The address stays, so no event follows.
  });
  addEventListener("hashchange", () => {
    show();
    goToSamples();
  });
  selects.forEach(fillSelect);
  show();
  goToSamples();
}

// Paper has no way to open a closed part.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("section details:not([open])");
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
});

if (byId("filters")) setUpSamples(byId("filters"));
