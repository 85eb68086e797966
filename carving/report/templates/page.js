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
    element("img", { src: `data:image/jpeg;base64,${thumbnails[thumbnail]}`, alt: title }),
    element("p", { title }, title),
    element("ul", { className: "tags" }, ...tags.map(tag)),
  );
}

function strip([title, cards]) {
  const heading = title ? [element("h3", {}, title)] : [];
  const content = cards.length ? cards.map(card) : [element("small", {}, "None.")];
  return element("div", { className: "strip" }, ...heading, element("div", { className: "cards" }, ...content));
}

function show(gallery, number) {
  const view = views[gallery.id][number];
  if (!view) return;
  gallery.querySelector("select").selectedIndex = number;
  gallery.querySelector(".summary").textContent = view.summary;
  gallery.querySelector(".strips").replaceChildren(...view.strips.map(strip));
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
  show(gallery, 0);
}
for (const link of document.querySelectorAll("[data-view]")) {
  const gallery = document.getElementById(link.closest("table").dataset.picks);
  link.addEventListener("click", () => show(gallery, Number(link.dataset.view)));
}
for (const heading of document.querySelectorAll("thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
addEventListener("scroll", markCurrentSection, { passive: true });
markCurrentSection();
