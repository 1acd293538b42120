// The Training screen: one button, and what the evaluation found.

import { createSampleButton, findActiveJob, getFileUrl, performOrReport, store } from "../api.js";
import { createButton, createEmptyState, createHeader, createNotes, formatCount, h, setChildren } from "../dom.js";

export function mountTraining(container) {
  function update() {
    const { clips, training, model_path: modelPath } = store.project;
    const isBusy = Boolean(findActiveJob("training"));
    const label = isBusy ? "Training…" : modelPath ? "Train again" : "Train";
    const trainButton = createButton(label, () => performOrReport("train_model"), "primary", { disabled: isBusy, "data-key": "train" });
    const header = createHeader("Training", "Build a model from the examples, and see how well it works.",
      modelPath && h("a.button", { href: getFileUrl(modelPath), download: true }, "Download the model"),
      training && clips.length > 0 && trainButton);
    if (training) return setChildren(container, header, renderResult(training));
    setChildren(container, header, clips.length
      ? createEmptyState(`${formatCount(clips.length, "clip is", "clips are")} ready`,
        "Training takes about a second per clip the first time, and much less after that.", trainButton)
      : createEmptyState("Nothing to train on yet", "Add a movement and record a few repetitions first.",
        createSampleButton(), h("a.button", { href: "#examples" }, "Go to Examples")));
  }
  return { update };
}

function renderResult(training) {
  return [
    training.is_outdated && h("p.notice", null, "The examples have changed since this model was trained. Train again to include the changes."),
    h("div.columns", null,
      h("section.card.stack", null, h("h2", null, "Accuracy"),
        training.accuracy != null && h("p.headline", null, `${Math.round(100 * training.accuracy)}%`),
        h("p", null, training.validation), h("p.small.muted", null, training.recipe),
        h("div", null, h("a.button.primary", { href: "#live" }, "Try it live"))),
      h("section.card.stack", null, h("h2", null, "What to record next"),
        h("ul.stack.tight", null, training.suggestions.map((suggestion) => h("li", null, suggestion))))),
    training.confusion && h("section.card.stack", null, h("h2", null, "Which movements get confused"),
      h("p.muted", null, "Each row is a true movement. The columns count what its held-out clips were taken for."),
      h("div.scroll", null, renderConfusion(training.classes, training.confusion))),
    createNotes(training.notes),
  ];
}

function renderConfusion(classes, confusion) {
  const renderCell = (count, total, isCorrect) => {
    const cell = h(isCorrect ? "td.correct" : "td.incorrect", null, count || "");
    cell.style.setProperty("--fraction", count ? 0.25 + 0.75 * count / total : 0);
    return cell;
  };
  return h("table.confusion", null,
    h("thead", null, h("tr", null, h("th"), classes.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", null, confusion.map((counts, rowIndex) => {
      const total = counts.reduce((a, b) => a + b);
      return h("tr", null, h("th", { scope: "row" }, classes[rowIndex]),
        counts.map((count, columnIndex) => renderCell(count, total, rowIndex === columnIndex)));
    })));
}
