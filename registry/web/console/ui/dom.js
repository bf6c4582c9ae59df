// Builds and updates elements. Strings only ever become text nodes and attribute values, never markup.

const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange"];

/** `h("a.quiet", {href}, ...children)`. The attributes may be left out; `key` names an element across redraws. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name === "key") element.dataset.key = value;
    else if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(rest));
  return element;
}

export function icon(outline) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", outline);
  svg.append(path);
  return svg;
}

/** Makes `parent` hold these children, keeping the elements it can: focus, selection and typed text survive. */
export function morph(parent, ...children) {
  const focused = document.activeElement;
  morphChildren(parent, nodes(children));
  if (focused === document.activeElement) return;
  (focused.isConnected ? focused : parent.querySelector("h1"))?.focus({ preventScroll: true });
}

// What is left out still takes a place, so that its siblings keep theirs when it appears.
function nodes(children) {
  return children.flat(Infinity).map((child) =>
    child instanceof Node ? child : new Text(child === false || child == null ? "" : child));
}

function morphChildren(parent, wanted) {
  const identity = (node, index) => `${node.nodeName} ${node.dataset?.key ?? `#${index}`}`;
  const present = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  const result = wanted.map((node, index) => {
    const old = present.get(identity(node, index));
    present.delete(identity(node, index));
    return old ? morphNode(old, node) : node;
  });
  const staying = new Set(result);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of result) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function morphNode(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the user's choice.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value || name === "open") continue;
    // The content security policy forbids the style attribute, but not the style object.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  morphChildren(old, [...fresh.childNodes]);
  return old;
}
