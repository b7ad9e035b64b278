// Building elements and writing figures. Strings only ever become text nodes, so users' text cannot become markup.

function filled(element, { on = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  for (const [event, listener] of Object.entries(on)) element.addEventListener(event, listener);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(id, ...children) {
  const element = document.getElementById(id);
  element.replaceChildren();
  filled(element, {}, children);
}

// Brings a part into sight, and lets the keyboard go on from there.
function focusOn(part) {
  part.tabIndex = -1;
  part.focus({ preventScroll: true });
  part.scrollIntoView();
}

const code = (text) => html("code", {}, text);
const caption = (...text) => html("p", { class: "quiet" }, text);
const swatch = (colour) => html("i", { class: "swatch", style: colour });
const legend = (items) =>
  html("div", { class: "legend" }, items.map(([colour, ...text]) => html("span", {}, swatch(colour), text)));
const callLink = (call) => html("button", { class: "link", on: { click: () => openCall(call) } }, code(call.text));
const badges = (call) => marksOf(call).map(({ name, reason }) => html("span", { class: "status warning", title: reason }, name));
const variantLabel = (variant) => [
  swatch(tunableColour(variant.tunable)),
  html("code", {}, variant.tunable, " ", html("span", { class: "quiet" }, variant.settings)),
];

// Draws the first items, with a button for more, so that the page stays quick however many there are.
function paged(items, size, draw, wrap = (button) => button) {
  const drawn = items.slice(0, size).map(draw);
  if (items.length <= size) return drawn;
  const more = () => button.replaceWith(...paged(items.slice(size), Math.min(size * 4, 2000), draw, wrap));
  const button = wrap(html("button", { class: "more", on: { click: more } }, `${count(items.length - size)} more`));
  return [...drawn, button];
}

// Its body is drawn when it first opens.
function folded(summary, drawBody) {
  const details = html("details", {}, html("summary", {}, summary));
  details.addEventListener("toggle", () => filled(details, {}, [drawBody()]), { once: true });
  return details;
}

function menu(label, choices, chosen, choose) {
  const options = choices.map((choice) => html("option", { selected: choice === chosen ? "" : null }, choice));
  const change = (event) => choose(choices[event.target.selectedIndex]);
  return html("label", { class: "quiet" }, label, " ", html("select", { on: { change } }, options));
}

const significant = (number) => String(Number(number.toPrecision(3)));
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const times = (ratio) => (ratio ? `${ratio.toFixed(ratio < 10 ? 2 : ratio < 100 ? 1 : 0)}×` : "–");
const percent = (fraction) => `${(100 * fraction).toFixed(3)}%`;
const share = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const byName = new Intl.Collator("en", { numeric: true }).compare;

function duration(microseconds) {
  if (!microseconds) return "–";
  const [unit, size] = [["s", 1e6], ["ms", 1e3]].find(([, size]) => microseconds >= 0.9995 * size) ?? ["µs", 1];
  return `${significant(microseconds / size)} ${unit}`;
}

const unitOfElapsed = (seconds) =>
  seconds >= 1e4 ? { name: "h", seconds: 3600 } : seconds >= 300 ? { name: "min", seconds: 60 } : { name: "s", seconds: 1 };
const elapsed = (seconds, unit = unitOfElapsed(seconds)) => `${significant(seconds / unit.seconds)} ${unit.name}`;
