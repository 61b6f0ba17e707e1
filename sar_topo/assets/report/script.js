// The report's behaviour. Names reach the page only through textContent, never as markup.
"use strict";
const PAGE = 100; // table rows that exist at one time
const $ = (id) => document.getElementById(id);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 || noun.endsWith("s") ? "" : "s"}`;
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const set = (element, attributes) => {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
};

// The data: one block for each image.
const images = [...document.querySelectorAll('script[type="application/json"]')].map((block) =>
  JSON.parse(block.textContent),
);
const ships = images.flatMap((image) => {
  image.ships = image.rows.map(([label, score, x1, y1, x2, y2, longitude, latitude, length], row) => ({
    image, row, score, longitude, latitude, length,
    file: image.name, kind: image.classes[label],
    x: (x1 + x2) / 2, y: (y1 + y2) / 2, width: x2 - x1, height: y2 - y1,
    side: Math.max(x2 - x1, y2 - y1),
  }));
  return image.ships;
});
const kinds = new Set(ships.map((ship) => ship.kind));
const state = { image: null, chosen: null, page: 0, key: null, descending: true };
const view = { x: 0, y: 0, zoom: 1 }; // the centre in image pixels; zoom 1 fits the whole image

function thumbnail({ image, row }) {
  const strip = Math.floor(row / image.strip);
  const last = Math.min(image.strip, image.ships.length - strip * image.strip) - 1;
  const picture = make("img", { src: image.strips[strip], alt: "Close-up" });
  picture.style.objectPosition = `0 ${last && (100 * (row % image.strip)) / last}%`;
  return picture;
}

// The table.
const located = images.some((image) => image.located);
const columns = [
  { key: "score", title: "Score", digits: 2 },
  kinds.size > 1 && { key: "kind", title: "Class" },
  located && { key: "length", title: "Length (m)", digits: 0 },
  located && { key: "latitude", title: "Lat.", digits: 4 },
  located && { key: "longitude", title: "Lon.", digits: 4 },
  ...(images.every((image) => image.located) ? [] : [
    { key: "side", title: "Size (px)", digits: 0 },
    { key: "x", title: "x", digits: 0 },
    { key: "y", title: "y", digits: 0 },
  ]),
  images.length > 1 && { key: "file", title: "File" },
].filter(Boolean);
const isText = (column) => column.digits === undefined;

function tableRow(ship) {
  const cells = columns.map((column) => {
    const value = ship[column.key];
    return isText(column)
      ? make("td", { className: "text", title: value, textContent: value })
      : make("td", { textContent: value === null ? "–" : value.toFixed(column.digits) });
  });
  const row = make("tr", { tabIndex: 0, ship }, make("td", {}, thumbnail(ship)), ...cells);
  row.onclick = () => choose(ship, true);
  row.onkeydown = (event) => event.key === "Enter" && choose(ship, true);
  return row;
}

function markRow() {
  for (const row of document.querySelectorAll("tbody tr")) {
    row.ariaCurrent = row.ship === state.chosen ? "true" : null;
  }
}

function showPage(page) {
  state.page = page;
  const first = page * PAGE, shown = ships.slice(first, first + PAGE);
  document.querySelector("tbody").replaceChildren(...shown.map(tableRow));
  $("range").textContent = ships.length
    ? `${first + 1} to ${first + shown.length} of ${ships.length.toLocaleString("en")}`
    : "Nothing found";
  $("pager").hidden = ships.length > 0 && ships.length <= PAGE;
  $("previous-page").disabled = page === 0;
  $("next-page").disabled = first + PAGE >= ships.length;
  markRow();
}

function turnPage(step) {
  showPage(state.page + step);
  document.querySelector("tbody tr").scrollIntoView({ block: "nearest" });
}

function sortBy(column) {
  const { key } = column, collator = new Intl.Collator(undefined, { numeric: true });
  state.descending = key === state.key ? !state.descending : !isText(column);
  state.key = key;
  const compare = isText(column) ? collator.compare : (a, b) => a - b;
  const sign = state.descending ? -1 : 1;
  ships.sort((a, b) => (a[key] === null) - (b[key] === null) || sign * compare(a[key], b[key]));
  for (const { heading } of columns) heading.ariaSort = null;
  column.heading.ariaSort = state.descending ? "descending" : "ascending";
  showPage(0);
}

// The picture.
function scale() { // image pixels to one pixel of the screen
  const [height, width] = state.image.size, frame = $("map").getBoundingClientRect();
  return Math.max(width / frame.width, height / frame.height) / view.zoom;
}

function pointAt({ clientX, clientY }) {
  return new DOMPoint(clientX, clientY).matrixTransform($("map").getScreenCTM().inverse());
}

function draw() {
  const [height, width] = state.image.size, frame = $("map").getBoundingClientRect();
  const pixel = scale(), across = frame.width * pixel, down = frame.height * pixel;
  const inside = (centre, span, size) =>
    span >= size ? size / 2 : Math.min(Math.max(centre, span / 2), size - span / 2);
  view.x = inside(view.x, across, width);
  view.y = inside(view.y, down, height);
  const seen = state.image.ships.filter(({ x, y, side }) =>
    2 * Math.abs(x - view.x) < across + side && 2 * Math.abs(y - view.y) < down + side);
  // Marks stay large enough to see, unless there are so many that they would hide the sea.
  const least = Math.min(9 * pixel, 0.25 * Math.sqrt((across * down) / (seen.length + 1)));
  const outlines = seen.map((ship) => {
    const w = Math.max(ship.width, least), h = Math.max(ship.height, least);
    return `M${ship.x - w / 2} ${ship.y - h / 2}h${w}v${h}h${-w}z`;
  });
  set($("map"), { viewBox: `${view.x - across / 2} ${view.y - down / 2} ${across} ${down}` });
  set($("marks"), { d: outlines.join("") });
  const { x = 0, y = 0, side } = state.chosen ?? {};
  set($("ring"), { cx: x, cy: y, r: state.chosen ? 0.7 * side + 10 * pixel : 0 });
}

function zoomBy(factor, about = view) {
  const most = Math.max(...state.image.size, 100) / 100;
  const zoom = Math.min(Math.max(view.zoom * factor, 1), most), kept = view.zoom / zoom;
  view.x = about.x + (view.x - about.x) * kept;
  view.y = about.y + (view.y - about.y) * kept;
  view.zoom = zoom;
  draw();
}

function showImage(place) {
  const image = (state.image = images[place]);
  const { facts, size: [height, width], tiles: [tiles, skipped] } = image;
  state.chosen = null;
  view.zoom = 1;
  $("card").hidden = true;
  $("images").selectedIndex = place;
  $("previous-image").disabled = place === 0;
  $("next-image").disabled = place === images.length - 1;
  set($("picture"), { href: image.picture ?? "data:,", width, height });
  const lines = [
    ["Product", facts.product !== image.name && facts.product],
    ["Acquired", facts.acquired],
    ["Size", `${width.toLocaleString("en")} × ${height.toLocaleString("en")} pixels`],
    ["Band", `${facts.band || "pixels"}, read as ${facts.units}`],
    ["Scaling", facts.scaling],
    ["Land", image.located ? image.land : "unknown: the image has no location"],
    ["Tiles", tiles > 1 && `${tiles}, of which ${skipped} skipped`],
  ].filter(([, value]) => value);
  $("facts").replaceChildren(...lines.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  markRow();
  draw();
}

// The link between the two: choosing a ship in either one shows it in the other.
function choose(ship, fromTable) {
  if (ship.image !== state.image) showImage(images.indexOf(ship.image));
  state.chosen = ship;
  const length = ship.length === null ? "" : ` · ${ship.length.toFixed(0)} m`;
  $("card").replaceChildren(thumbnail(ship), ship.score.toFixed(2) + length);
  $("card").hidden = false;
  if (fromTable) {
    const zoom = Math.max(view.zoom, Math.max(...ship.image.size) / 4000);
    Object.assign(view, { x: ship.x, y: ship.y, zoom });
    markRow();
  } else {
    showPage(Math.floor(ships.indexOf(ship) / PAGE));
    document.querySelector("tr[aria-current]").scrollIntoView({ block: "nearest" });
  }
  draw();
}

function chooseNearest(event) {
  const { x, y } = pointAt(event), distance = (ship) => Math.hypot(ship.x - x, ship.y - y);
  const reach = 20 * scale();
  const near = state.image.ships.filter((ship) => distance(ship) < ship.side / 2 + reach);
  if (near.length) choose(near.sort((a, b) => distance(a) - distance(b))[0], false);
}

// One pointer drags, two pinch, and one that has hardly moved chooses.
function followPointers(map) {
  const down = new Map();
  let travelled = 0;
  const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  map.onpointerdown = (event) => {
    map.setPointerCapture(event.pointerId);
    travelled = down.size ? Infinity : 0;
    down.set(event.pointerId, event);
  };
  map.onpointermove = (event) => {
    const last = down.get(event.pointerId);
    if (!last) return;
    down.set(event.pointerId, event);
    travelled += gap(event, last);
    const other = [...down.values()].find((pointer) => pointer !== event);
    if (other) return zoomBy((gap(event, other) + 1) / (gap(last, other) + 1), pointAt(other));
    view.x -= (event.clientX - last.clientX) * scale();
    view.y -= (event.clientY - last.clientY) * scale();
    draw();
  };
  map.onpointerup = (event) => down.delete(event.pointerId) && travelled < 8 && chooseNearest(event);
  map.onpointercancel = (event) => down.delete(event.pointerId);
  map.onwheel = (event) => {
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / 300), pointAt(event));
  };
}

function start() {
  const noun = kinds.size === 1 ? [...kinds][0] : "detection";
  const where = images.length === 1 ? images[0].name : count(images.length, "image");
  $("title").textContent = ships.length ? count(ships.length, noun) : "Nothing found";
  $("subtitle").textContent = where && `in ${where}`;
  document.title = `${$("title").textContent} ${$("subtitle").textContent}`;
  for (const column of columns) {
    const button = make("button", { onclick: () => sortBy(column) }, column.title);
    column.heading = make("th", { scope: "col", className: isText(column) ? "text" : "" }, button);
  }
  const headings = columns.map((column) => column.heading);
  document.querySelector("thead tr").append(make("th", { ariaLabel: "Close-up" }), ...headings);
  $("chooser").hidden = images.length === 1;
  $("images").append(...images.map((image) => new Option(`${image.name} (${image.ships.length})`)));
  $("images").onchange = () => showImage($("images").selectedIndex);
  $("previous-image").onclick = () => showImage($("images").selectedIndex - 1);
  $("next-image").onclick = () => showImage($("images").selectedIndex + 1);
  $("previous-page").onclick = () => turnPage(-1);
  $("next-page").onclick = () => turnPage(1);
  $("zoom-in").onclick = () => zoomBy(2);
  $("zoom-out").onclick = () => zoomBy(0.5);
  $("fit").onclick = () => zoomBy(0);
  followPointers($("map"));
  showImage(0);
  sortBy(columns[0]);
  new ResizeObserver(draw).observe($("viewer"));
}

start();
