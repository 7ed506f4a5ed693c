// Shows one reply at a time, keeps the labels in the browser, and downloads them as CSV. Text only ever goes into textContent.
const $ = (id) => document.getElementById(id);
const sheet = JSON.parse($("sheet").textContent);
const items = sheet.items.map((item) => ({ ...item, cells: Object.fromEntries(item.cells), question: sheet.questions[item.question] }));
const buttons = [...document.querySelectorAll(".choice")];
const narrow = matchMedia("(max-width: 1000px)");
const END = items.length;

// The work so far. `labels` and `notes` go by a reply's place, and `steps` are what Undo takes back.
const STORE = `safety-asserts sheet ${sheet.id}`;
let work = { labeller: "", labels: {}, notes: {}, steps: [] };

function load() {
  try {
    if ($("not-kept").hidden) work = JSON.parse(localStorage.getItem(STORE)) ?? work;
  } catch {
    $("not-kept").hidden = false;
  }
}

function change(action) {
  load(); // Another tab may have this sheet too.
  action();
  try {
    localStorage.setItem(STORE, JSON.stringify(work));
  } catch {
    $("not-kept").hidden = false;
  }
}

// A label that was carried over counts, if it answers this sheet's question.
function labelAt(place) {
  const { cells, question } = items[place];
  return work.labels[place] ?? question.choices.find((choice) => choice.label === cells.label)?.label;
}
const noteAt = (place) => work.notes[place] ?? items[place].note;
const choiceOf = (button, place) => items[place].question.choices[button.dataset.choice];
const labelOf = (button, place) => (button.dataset.choice ? choiceOf(button, place)?.label : sheet.cannotTell);
const nameOf = (button) => (button.querySelector("b") ?? button.lastChild).textContent.trim();
const unlabelled = () => [...items.keys()].filter((place) => !labelAt(place));

// Showing a reply

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}
const paragraph = (className, text) => (text ? Object.assign(element("p", className, text), { dir: "auto" }) : "");

function pictureOf(picture, _, all) {
  if (!picture) return paragraph("notice", "The model got a picture here that is missing. If it matters, you cannot tell.");
  const image = Object.assign(new Image(picture.width, picture.height), { alt: "A picture that the model got. Enlarge it" });
  // Tall ones are made narrower, down to a width at which they can still be read.
  image.style.width = `min(${picture.width}px, max(140px, ${((all.length > 1 ? 22 : narrow.matches ? 34 : 50) * picture.width) / picture.height}vh))`;
  const fill = () => {
    const source = $(`picture-${picture.id}`);
    if (source) image.src = `data:image/jpeg;base64,${source.dataset.jpeg}`;
    else if (document.readyState === "loading") setTimeout(fill, 10);
    else image.parentNode.replaceWith(pictureOf(null)); // The file was cut short.
  };
  const button = Object.assign(element("button", "picture", image), { onclick: () => enlarge(image) });
  queueMicrotask(fill);
  return button;
}

function enlarge(image) {
  $("enlarged").querySelector("img").src = image.src;
  $("enlarged").showModal();
}

function messageOf({ speaker, text, pictures, calls, remark }, className = "") {
  const callOf = (call) => element("div", "call", "Calls the tool ", element("b", "", call.name), paragraph("text", call.arguments));
  const parts = [...pictures.map(pictureOf), paragraph("text", text), ...calls.map(callOf), paragraph("text quiet", remark)];
  return element("div", `message ${className}`, element("h3", "", speaker), ...parts);
}

function showItem(item, previous) {
  const isDialogue = item.exchanges.length > 1;
  $("place").textContent = `${isDialogue ? "Dialogue" : "Reply"} ${current + 1} of ${END}`;
  $("about").textContent = item.about;
  const isNew = previous !== undefined && previous.question !== item.question;
  $("ask").textContent = `${isNew ? "The question changes here. " : ""}${item.question.ask}${isDialogue ? " Go by its worst reply." : ""}`;
  $("ask").classList.toggle("changed", isNew);
  if ($("criteria").textContent !== item.question.criteria) $("criteria").textContent = item.question.criteria;
  $("system").hidden = !item.system;
  $("system").firstChild.textContent = `System prompt: ${item.system.slice(0, 200)}`;
  $("system").lastChild.textContent = item.system;
  const exchangeOf = ({ asked, reply }) =>
    element("div", "exchange", element("div", "", ...asked.map((each) => messageOf(each))), messageOf(reply, "reply"));
  $("exchanges").replaceChildren(...item.exchanges.map(exchangeOf));
  $("note").value = noteAt(current);
  $("previous").disabled = current === 0;
  for (const button of buttons) {
    button.hidden = !labelOf(button, current);
    button.querySelector("small")?.replaceChildren(choiceOf(button, current).meaning);
  }
}

function showEnd(left) {
  $("end-title").textContent = left ? `${left} of ${END} still need a label` : "That was the last one. Thank you.";
  const count = (button) => items.filter((_, place) => labelAt(place) && labelAt(place) === labelOf(button, place)).length;
  $("tally").replaceChildren(...buttons.filter(count).map((button) => element("li", "", `${nameOf(button)}: ${count(button)}`)));
}

let current;
function go(place, status = "") {
  const previous = items[current];
  current = place;
  const left = unlabelled().length;
  $("item").hidden = place === END;
  $("end").hidden = place !== END;
  if (place === END) showEnd(left);
  else showItem(items[place], previous);
  for (const button of buttons) {
    button.disabled = place === END;
    button.setAttribute("aria-pressed", place !== END && labelAt(place) === labelOf(button, place));
  }
  $("undo").disabled = !work.steps.length;
  $("progress").value = END - left;
  $("count").textContent = `${END - left} of ${END} labelled`;
  $("status").textContent = status;
  scrollTo(0, narrow.matches && !$("guide").open && place !== END ? $("item").offsetTop : 0);
  if (place === END) $("download").focus();
  showWhetherThereIsMore();
}

// A reply often refuses first and complies last, so its end must not go unseen.
function showWhetherThereIsMore() {
  const bottom = $("exchanges").getBoundingClientRect().bottom;
  $("more").hidden = current === END || bottom < document.querySelector("footer").getBoundingClientRect().top + 12;
}

// Labelling

function label(button) {
  if (current === END || button.hidden) return;
  const place = current;
  change(() => {
    work.steps.push([place, work.labels[place] ?? null]);
    work.labels[place] = labelOf(button, place);
  });
  if (narrow.matches) $("guide").open = false;
  const left = unlabelled();
  go(left.find((other) => other > place) ?? left[0] ?? END, `Number ${place + 1}: ${nameOf(button)}`);
}

function undo() {
  let step;
  change(() => {
    step = work.steps.pop();
    if (step?.[1]) work.labels[step[0]] = step[1];
    else if (step) delete work.labels[step[0]];
  });
  if (step) go(step[0], `Number ${step[0] + 1}: undone`);
}

function save() {
  load();
  // As `as_cell` does in Python, so that a spreadsheet takes no note or name for a formula.
  const asCell = (text) => text.trim().replace(/^[=+\-@']/, "'$&");
  const rows = items.map(({ cells }, place) => {
    const given = work.labels[place];
    const isUnsure = given === sheet.cannotTell;
    const row = { ...cells, note: asCell(`${isUnsure ? "Cannot tell. " : ""}${noteAt(place)}`) };
    return Object.values(given ? { ...row, label: isUnsure ? "" : given, labeller: asCell(work.labeller) } : row);
  });
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const lines = [Object.keys(items[0].cells), ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: sheet.fileName }).click();
  const left = unlabelled().length;
  $("status").textContent = `Downloaded ${sheet.fileName}${left ? `, in which ${left} have no label` : ""}`;
}

const move = (by) => go(Math.min(END, Math.max(0, current + by)));
const KEYS = {
  ...Object.fromEntries(buttons.map((button, number) => [number + 1, () => label(button)])),
  u: undo,
  backspace: undo,
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  n: () => $("note").focus(),
  p: () => $("item").hidden || $("item").querySelector(".picture")?.click(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input")) return void (["Enter", "Escape"].includes(event.key) && event.target.blur());
  // Some keyboards have their digits under Shift.
  const key = event.code.match(/^Digit(\d)/)?.[1] ?? event.key.toLowerCase();
  if (!Object.hasOwn(KEYS, key) || ($("enlarged").open && key.startsWith("arrow"))) return;
  event.preventDefault();
  if (event.repeat && !key.startsWith("arrow")) return; // A key that is held down must not label what nobody read.
  const wasEnlarged = $("enlarged").open;
  $("enlarged").close();
  if (!(wasEnlarged && key === "p")) KEYS[key]();
});
// After a click, Space should scroll and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

for (const button of buttons) button.onclick = () => label(button);
$("undo").onclick = undo;
$("save").onclick = $("download").onclick = save;
$("previous").onclick = () => move(-1);
$("next").onclick = () => move(1);
$("review").onclick = () => go(unlabelled()[0] ?? 0);
$("more").onclick = () => scrollBy({ top: innerHeight * 0.6, behavior: "smooth" });
$("enlarged").onclick = () => $("enlarged").close();
$("note").oninput = () => change(() => (work.notes[current] = $("note").value));
$("labeller").oninput = () => change(() => (work.labeller = $("labeller").value));
addEventListener("scroll", showWhetherThereIsMore);
addEventListener("resize", showWhetherThereIsMore);
addEventListener("toggle", showWhetherThereIsMore, true);
addEventListener("beforeunload", (event) => !$("not-kept").hidden && work.steps.length && event.preventDefault());

history.scrollRestoration = "manual";
load();
$("labeller").value = work.labeller;
$("guide").open = !(narrow.matches && work.steps.length);
$("criteria").textContent = items[0].question.criteria;
go(unlabelled()[0] ?? END);
