// Drawing of series and skeletons that the server has computed.

import { store } from "./api.js";
import { createSvg } from "./dom.js";

const BONE_COLORS = { left: "#ffa552", right: "#6cb8f5", center: "#ffffff" };

/** Return a linear map from the interval `domain` to the interval `range`, with its `invert`. */
export function createScale([minValue, maxValue], [start, end]) {
  const slope = (end - start) / (maxValue - minValue || 1);
  const scale = (value) => start + (value - minValue) * slope;
  return Object.assign(scale, { invert: (position) => minValue + (position - start) / slope });
}

/** SVG path data for a line, with a gap at each null in `ys`. */
export function formatLine(xs, ys, xScale, yScale) {
  return ys.map((y, index) => y == null ? ""
    : `${ys[index - 1] == null ? "M" : "L"}${xScale(xs[index]).toFixed(1)} ${yScale(y).toFixed(1)}`).join("");
}

/** SVG path data for the area between two lines. */
export function formatBand(xs, lowerYs, upperYs, xScale, yScale) {
  return `${formatLine([...xs, ...xs.toReversed()], [...upperYs, ...lowerYs.toReversed()], xScale, yScale)}Z`;
}

export function getRange(values) {
  const numbers = values.filter((value) => value != null);
  return numbers.length ? [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))] : [0, 1];
}

/** About `count` round values within `domain`. */
export function getTicks([minValue, maxValue], count) {
  const roughStep = (maxValue - minValue || 1) / count;
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep);
  const first = Math.ceil(minValue / step);
  return Array.from({ length: Math.floor(maxValue / step) - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(10)));
}

/** A chart of `height` pixels that stretches to its container's width. */
export function createSparkline(height, ...children) {
  return createSvg("svg", { class: "chart", viewBox: `0 0 1000 ${height}`, height, preserveAspectRatio: "none", "aria-hidden": "true" }, children);
}

/** The position of a pointer `event` in the coordinates of `svg`. */
export function getPointerPosition(svg, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
}

/** Call `onMove(position)` when `svg` is clicked, and while the pointer is dragged from there. */
export function trackPointer(svg, onMove) {
  svg.classList.add("interactive");
  svg.addEventListener("pointerdown", (event) => {
    svg.setPointerCapture(event.pointerId);
    onMove(getPointerPosition(svg, event));
  });
  svg.addEventListener("pointermove", (event) => {
    if (svg.hasPointerCapture(event.pointerId)) onMove(getPointerPosition(svg, event));
  });
}

/** Draw `points` (pixel pairs, or null where unseen) of an image of `size` = [width, height]. */
export function drawSkeleton(canvas, points, size) {
  [canvas.width, canvas.height] = size;
  if (!points) return;
  const context = canvas.getContext("2d");
  const lineWidth = Math.max(...size) / 160;
  Object.assign(context, { lineWidth, lineCap: "round", fillStyle: BONE_COLORS.center, shadowColor: "#0008", shadowBlur: lineWidth });
  for (const [startIndex, endIndex, side] of store.project.bones) {
    if (!points[startIndex] || !points[endIndex]) continue;
    context.strokeStyle = BONE_COLORS[side];
    context.beginPath();
    context.moveTo(...points[startIndex]);
    context.lineTo(...points[endIndex]);
    context.stroke();
  }
  if (points[0]) {
    context.beginPath();
    context.arc(...points[0], 1.6 * lineWidth, 0, 2 * Math.PI);
    context.fill();
  }
}
