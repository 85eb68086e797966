"use strict";
// Names reach the page as text nodes and attribute values only, never as markup.

const { views, thumbnails, signs } = JSON.parse(document.getElementById("gallery-data").textContent);

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function tag([text, verdict, score]) {
  const parts = [element("b", {}, signs[verdict]), element("span", { title: text }, text)];
  if (score !== null) parts.push(element("small", {}, score));
  return element("li", { className: verdict }, ...parts);
}

function card([thumbnail, title, tags]) {
  return element(
    "div",
    { className: "card" },
    element(
      "button",
      { title: "Enlarge", onclick: (event) => enlarge(event.currentTarget.parentElement) },
      element("img", { src: `data:image/jpeg;base64,${thumbnails[thumbnail]}`, alt: title }),
    ),
    element("p", { title }, title.split("/").at(-1)),
    element("ul", { className: "tags" }, ...tags.map(tag)),
  );
}

const dialog = document.querySelector("dialog");
let enlarged = null;

function enlarge(card) {
  enlarged = card;
  const { src, alt } = card.querySelector("img");
  Object.assign(dialog.querySelector("img"), { src, alt });
  dialog.querySelector("p").textContent = alt;
  dialog.querySelector("ul").replaceChildren(...card.querySelector("ul").cloneNode(true).children);
  if (!dialog.open) dialog.showModal();
}

function move(step) {
  const cards = [...enlarged.closest(".strips").querySelectorAll(".card")];
  enlarge(cards.at((cards.indexOf(enlarged) + step) % cards.length));
}

function strip([title, cards, total]) {
  const count = total ? [element("small", {}, `${cards.length} of ${total.toLocaleString("en")}`)] : [];
  const heading = title || total ? [element("h3", {}, title, ...count)] : [];
  const content = cards.length ? cards.map(card) : [element("small", {}, "None.")];
  return element("div", { className: "strip" }, ...heading, element("div", { className: "cards" }, ...content));
}

function show(gallery, number) {
  const view = views[gallery.id][number];
  if (!view) return;
  gallery.querySelector("select").selectedIndex = number;
  gallery.querySelector(".summary").textContent = view.summary;
  gallery.querySelector(".strips").replaceChildren(...view.strips.map(strip));
  for (const link of gallery.querySelectorAll(".files a")) {
    link.setAttribute("href", link.getAttribute("href").replace(/[^/]+(?=\.\w+$)/, view.figure));
  }
  // Kept with the page's place in the history, so that Back returns to the same view.
  history.replaceState({ ...history.state, [gallery.id]: number }, "");
}

function sortBy(heading) {
  const column = heading.cellIndex;
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : column > 0;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = descending ? "descending" : "ascending";
  const body = heading.closest("table").tBodies[0];
  const order = (first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    const unnumbered = !a.dataset.value - !b.dataset.value; // such cells go last, either way
    const gap = a.dataset.value
      ? a.dataset.value - b.dataset.value
      : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    return unnumbered || (descending ? -gap : gap);
  };
  body.append(...[...body.rows].sort(order));
}

function markCurrentSection() {
  const sections = [...document.querySelectorAll("section")];
  const current = sections.findLast((section) => section.getBoundingClientRect().top < innerHeight / 3) ?? sections[0];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${current.id}` ? "true" : null;
  }
}

for (const gallery of document.querySelectorAll(".gallery")) {
  const picker = gallery.querySelector("select");
  picker.addEventListener("change", () => show(gallery, picker.selectedIndex));
  for (const button of gallery.querySelectorAll("[data-step]")) {
    const step = Number(button.dataset.step) + picker.length;
    button.addEventListener("click", () => show(gallery, (picker.selectedIndex + step) % picker.length));
  }
}
function restoreViews() {
  for (const gallery of document.querySelectorAll(".gallery")) {
    show(gallery, history.state?.[gallery.id] ?? gallery.querySelector("select").selectedIndex);
  }
}
restoreViews();
addEventListener("pageshow", restoreViews);
addEventListener("popstate", restoreViews);
for (const button of dialog.querySelectorAll("[data-move]")) {
  button.addEventListener("click", () => move(Number(button.dataset.move)));
}
dialog.addEventListener("keydown", (event) => event.key.startsWith("Arrow") && move(/Left|Up/.test(event.key) ? -1 : 1));
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
for (const link of document.querySelectorAll("[data-view]")) {
  const gallery = document.getElementById(link.closest("table").dataset.picks);
  link.addEventListener("click", (event) => {
    event.preventDefault();
    history.pushState(history.state, "", link.hash);
    show(gallery, Number(link.dataset.view));
    gallery.querySelector("select").focus({ preventScroll: true });
    gallery.scrollIntoView();
  });
}
for (const heading of document.querySelectorAll("thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
addEventListener("scroll", markCurrentSection, { passive: true });
markCurrentSection();
