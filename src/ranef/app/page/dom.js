// Build elements. Text only ever enters them as text.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name || "div");
  node.classList.add(...classes);
  node.append(...flat(children));
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (key === "key") node.dataset.key = value;
    else if (key === "className") node.classList.add(...value.split(" ").filter(Boolean));
    else if (key.includes("-") || key === "list") node.setAttribute(key, value);
    else node[key] = value;
  }
  return node;
}

function flat(children) {
  return [children].flat(Infinity).filter((child) => child || child === 0);
}

export function fill(node, ...children) {
  node.replaceChildren(...flat(children));
}

// A region that refresh() draws again. Focus returns to the element with the same key.
export function live(tag, draw) {
  const node = h(tag);
  node.refresh = () => {
    const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
    fill(node, draw());
    if (key) focusOn(node, key);
  };
  node.refresh();
  return node;
}

export function focusOn(node, key) {
  node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

// A place for the error of some work, beside its cause.
export function problem() {
  const node = h("p.error", { role: "alert" });
  node.watch = async (work, button) => {
    node.textContent = "";
    if (button) button.disabled = true;
    try {
      await work();
    } catch (error) {
      node.textContent = error.message;
      node.classList.toggle("mild", Boolean(error.cancelled));
    } finally {
      if (button) button.disabled = false;
    }
  };
  return node;
}

export function button(label, onclick, properties = {}) {
  return h("button", { type: "button", key: label, onclick, ...properties }, label);
}

export function field(label, control, hint) {
  return h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
}

// Each option is a value, or a value and its label.
export function select(options, value, change, properties = {}) {
  const items = options.map((own) => (Array.isArray(own) ? own : [own, own]));
  const onchange = (event) => change(event.target.value);
  const choices = items.map(([own, label]) => h("option", { value: own }, label));
  return h("select", { value: value ?? items[0]?.[0], onchange, ...properties }, choices);
}

export function input(value, change, properties = {}) {
  const oninput = (event) => change(event.target.value);
  return h("input", { value: value ?? "", oninput, spellcheck: false, ...properties });
}

export function checkbox(label, checked, change, properties = {}) {
  const onchange = (event) => change(event.target.checked);
  return h("label.check", {}, h("input", { type: "checkbox", checked, onchange, ...properties }), label);
}

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(event.submitter);
  };
  return h("form", { onsubmit }, children);
}

export function submit(label, className = "") {
  return h("button", { type: "submit", key: label, className }, label);
}

export function chip(label, remove, ...more) {
  const close = button("×", remove, { "aria-label": `Remove ${label}`, key: `remove ${label}` });
  return h("span.chip", {}, h("span", {}, label), more, close);
}

const HEADERS = new Map(
  Object.entries({
    conf_low: "lower 95%",
    conf_high: "upper 95%",
    p_value: "p",
    loglik: "log-likelihood",
    aic: "AIC",
    bic: "BIC",
    mae: "MAE",
    elpd_diff: "difference",
    se_diff: "its se",
  }),
);

export function grid({ header, rows, labels }) {
  const line = (tag, cells) =>
    h("tr", {}, cells.map((cell, place) => h(place < labels ? tag : `${tag}.number`, {}, cell)));
  const body = rows.map((row) => line("td", row));
  return h(".scroll", {}, h("table.grid", {}, h("thead", {}, line("th", header.map((own) => HEADERS.get(own) ?? own))), h("tbody", {}, body)));
}

export function sections(list) {
  return list.map((own) =>
    h("section.part", {}, h("h3", {}, own.title), own.grid && grid(own.grid), own.lines.map((line) => h("p", {}, line))),
  );
}

export function cautions(messages) {
  return messages.map((message) => h("p.caution", {}, message));
}

export function picture(source, name) {
  const save = h("a.small", { href: source, download: `${name}.png` }, "Save as PNG");
  return h("figure", {}, h("img", { src: source, alt: name }), save);
}

export function empty(title, text, ...more) {
  return h(".empty", {}, h("h3", {}, title), h("p", {}, text), more);
}

// Resolves to whether the user agreed.
export function ask(title, content, verb, className = "primary") {
  const close = (answer) => () => dialog.close(answer);
  const actions = h(".actions", {}, button("Cancel", close("")), button(verb, close("yes"), { className }));
  const dialog = h("dialog", { "aria-label": title }, h("h3", {}, title), content, actions);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
