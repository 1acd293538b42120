// Element construction and shared controls. Strings always become text nodes, never markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element`. Nested arrays are flattened; false and null are skipped. */
export function setChildren(element, ...children) {
  const focusedKey = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  // A control with `data-key` keeps the keyboard focus when it is rendered again.
  if (focusedKey) element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus();
  return element;
}

/** Create an HTML element from a `selector` such as "div.card.stack". */
export function h(selector, attributes, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classNames);
  return populateElement(element, attributes, children);
}

export function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populateElement(element, attributes, children);
}

export function createButton(label, onclick, style = "", attributes = {}) {
  const selector = style ? `button.${style}` : "button";
  return h(selector, { type: "button", onclick, "data-key": label, ...attributes }, label);
}

export function createField(label, control) {
  return h("label.field", null, h("span", null, label), control);
}

export function createCheckbox(label, attributes) {
  return h("label.check", null, h("input", { type: "checkbox", ...attributes }), label);
}

/** `options` holds values, or pairs of a value and its label. */
export function createSelect(options, selectedValue, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("select", attributes, pairs.map(([value, label]) =>
    h("option", { value, selected: value === selectedValue }, label)));
}

/** A text input that suggests existing `names` and accepts a new one. */
export function createNameInput(name, names, value = "", required = true) {
  const listId = `names-${crypto.randomUUID()}`;
  return [
    h("input", { name, value, required, list: listId, maxlength: 60, autocomplete: "off" }),
    h("datalist", { id: listId }, names.map((item) => h("option", { value: item }))),
  ];
}

export function createHeader(title, subtitle, ...actions) {
  return h("div.row.spread", null,
    h("div", null, h("h1", null, title), h("p.muted", null, subtitle)),
    h("div.row", null, actions));
}

export function createEmptyState(title, text, ...actions) {
  return h("section.card.stack.empty", null, h("h2", null, title), h("p", null, text), h("div.row", null, actions));
}

export function createNotes(notes) {
  return notes.length > 0 && h("details.small.muted", null,
    h("summary", null, formatCount(notes.length, "note")),
    h("ul", null, notes.map((note) => h("li", null, note))));
}

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count} ${count === 1 ? singular : plural}`;
}

/** Show a modal dialog, and remove it from the page once it closes. */
export function openDialog(title, children, { isWide = false, onClose } = {}) {
  const dialog = h(isWide ? "dialog.wide" : "dialog", { "aria-label": title },
    h("div.stack", null, h("h2", null, title), children));
  dialog.addEventListener("close", () => { onClose?.(); dialog.remove(); });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Show a form in a dialog. It stays open, with the message, if `onSubmit(values)` throws. */
export function openForm(title, children, submitLabel, onSubmit, options = {}) {
  const errorNotice = h("p.notice.error", { role: "alert", hidden: true });
  const submitButton = h(options.isDestructive ? "button.danger" : "button.primary", null, submitLabel);
  const onsubmit = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      await onSubmit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      setChildren(errorNotice, error.message).hidden = submitButton.disabled = false;
    }
  };
  const dialog = openDialog(title, h("form.stack", { onsubmit }, children, errorNotice,
    h("div.row.actions", null, options.extraActions, createButton("Cancel", () => dialog.close()), submitButton)), options);
  return dialog;
}

/** A button that opens the file picker. */
export function createFileButton(label, onFiles, style = "", attributes = {}) {
  const input = h("input", { type: "file", multiple: true, hidden: true, ...attributes });
  input.addEventListener("change", () => { onFiles([...input.files]); input.value = ""; });
  return [createButton(label, () => input.click(), style), input];
}

export function acceptDroppedFiles(element, onFiles) {
  element.addEventListener("dragover", () => element.classList.add("drop-target"));
  element.addEventListener("dragleave", () => element.classList.remove("drop-target"));
  element.addEventListener("drop", (event) => {
    element.classList.remove("drop-target");
    if (event.dataTransfer.files.length) onFiles([...event.dataTransfer.files]);
  });
  return element;
}
