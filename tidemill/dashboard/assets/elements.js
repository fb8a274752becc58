// Building the page. Text only ever becomes text nodes, so nothing that users write is markup.

const byId = (id) => document.getElementById(id);

// make("p.faint", {title: "..."}, ...children), where the attributes may be left out.
function make(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat().filter((child) => child || child === 0);

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // The page's policy bars the attribute.
  else element.setAttribute(name, value);
}

// Change only what differs, so that selections, scrolling and open tracebacks stay as they are.
function fill(parent, ...children) {
  const nodes = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName !== node.nodeName || old.id !== node.id) old.replaceWith(node);
    else if (old instanceof Text) old.data = node.data;
    else {
      for (const { name, value } of node.attributes) setAttribute(old, name, value);
      for (const { name } of [...old.attributes]) {
        if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
      }
      fill(old, ...node.childNodes);
    }
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

const empty = (text) => make("p.empty", text);
const more = (text) => make("p.more", text);
const swatch = (colour) => make("span.swatch", { style: `background:${colour}` });

// Each part is a share and a colour.
function bar(...parts) {
  const piece = ([share, colour, opacity = 1]) => {
    const width = (100 * Math.min(1, share)).toFixed(2);
    return make("div", { style: `width:${width}%;min-width:2px;background:${colour};opacity:${opacity}` });
  };
  return make("div.bar", parts.filter(([share]) => share > 0).map(piece));
}

// Each column is a heading, a function of a row and perhaps a class. On a narrow screen, each row of
// a table that is wide becomes a card.
function table(columns, rows, isWide = columns.length > 4) {
  const heading = ([label, , style = ""]) => make(`th${style}`, label);
  const cells = (row) => columns.map(([label, of, style = ""]) => make(`td${style}`, { "data-label": label }, of(row)));
  const head = make("thead", make("tr", columns.map(heading)));
  const body = make("tbody", rows.map((row) => make("tr", cells(row))));
  return make("div.table", make(isWide ? "table.stacked" : "table", head, body));
}

let palette = {};

function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const names = "card ink faint line track running requested wanted good bad held kinds".split(" ");
  palette = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
  palette.kinds = palette.kinds.split(" ");
}

const kindNumbers = new Map();

function colourOf(kind) {
  if (!kindNumbers.has(kind)) kindNumbers.set(kind, kindNumbers.size);
  return palette.kinds[kindNumbers.get(kind) % palette.kinds.length];
}
