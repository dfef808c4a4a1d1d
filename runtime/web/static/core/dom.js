// The only module that makes elements. Strings always become text nodes, never markup.
//
// `h` describes an element, and `render` changes only what differs from the last description.
// That is why a live update leaves focus, scroll, selection and typed text alone.

const SVG_TAGS = new Set(["svg", "path", "g"]);
const LIVE_PROPERTIES = ["value", "checked"];
const described = new WeakMap();

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** h("a.button", { href }, "Text"). Children may be nested lists; null and booleans show nothing. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, flatten(rest));
}

/** A real element, for a widget that looks after its own content. */
export function element(selector, ...rest) {
  const description = h(selector, ...rest);
  return update(create(description), description);
}

export function render(parent, ...children) {
  place(parent, flatten(children));
}

// What shows nothing keeps its place as empty text, so that its siblings keep their elements.
function flatten(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Description || child instanceof Node) return child;
    return child == null || typeof child === "boolean" ? "" : String(child);
  });
}

function create(child) {
  if (typeof child === "string") return document.createTextNode(child);
  if (!SVG_TAGS.has(child.tag)) return document.createElement(child.tag);
  return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
}

function fits(node, child) {
  if (typeof child === "string") return node?.nodeType === Node.TEXT_NODE;
  return described.get(node)?.tag === child.tag;
}

function place(parent, children) {
  const keyed = new Map();
  const unkeyed = [];
  for (let node = parent.firstChild; node; node = node.nextSibling) {
    const key = described.get(node)?.props.key;
    if (key == null) unkeyed.push(node);
    else keyed.set(key, node);
  }
  const widgets = new Set();
  let position = 0;
  const nodes = children.map((child) => {
    const key = child.props?.key;
    const old = key == null ? unkeyed[position++] : keyed.get(key);
    keyed.delete(key);
    if (child instanceof Node) return widgets.add(child) && child;
    return update(fits(old, child) && !old.isWidget ? old : create(child), child);
  });
  for (const widget of widgets) widget.isWidget = true;
  arrange(parent, nodes);
}

// Removing comes first, since moving a node would take its focus and scroll position.
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, child) {
  if (typeof child === "string") {
    if (node.data !== child) node.data = child;
    return node;
  }
  const previous = described.get(node);
  if (previous === child) return node;
  const before = previous?.props ?? {};
  described.set(node, child);
  for (const name in { ...before, ...child.props }) {
    if (child.props[name] !== before[name]) assign(node, name, child.props[name], before[name]);
  }
  place(node, child.children);
  for (const name of LIVE_PROPERTIES) {
    const isTyping = name === "value" && node === document.activeElement && child.tag !== "select";
    if (child.props[name] !== before[name] && !isTyping) node[name] = child.props[name] ?? "";
  }
  return node;
}

function assign(node, name, value, before) {
  if (name === "key" || LIVE_PROPERTIES.includes(name)) return;
  if (name.startsWith("on")) {
    node[name] = typeof value === "function" ? value : null;
  } else if (name === "style") {
    // The content security policy refuses a style attribute, but not these calls.
    for (const property in { ...before, ...value }) {
      const wanted = value?.[property];
      if (wanted !== before?.[property]) node.style.setProperty(property, wanted ?? "");
    }
  } else if (value == null || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}
