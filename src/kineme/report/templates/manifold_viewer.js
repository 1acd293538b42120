// Draws each manifold on its canvas. Dragging or the arrow keys rotate all of them together.
const { views, readouts } = JSON.parse(document.getElementById("views").textContent);
const canvases = [...document.querySelectorAll("canvas[data-view]")];
const readoutSelect = document.getElementById("readout");
const RADIANS_PER_PIXEL = 0.01;
const ARROW_KEY_PIXELS = { ArrowLeft: [-10, 0], ArrowRight: [10, 0], ArrowUp: [0, -10], ArrowDown: [0, 10] };
let azimuth = 0.5, tilt = 0.9;

// Returns index pairs of the ridge points that are adjacent in one readout and equal in the others.
function findRidgeEdges({ ridge, ridgeClasses, isClosed }) {
  const names = Object.keys(ridgeClasses);
  return names.flatMap((name) => {
    const curves = new Map();
    ridge.forEach((_, index) => {
      const key = names.map((other) => (other === name ? "" : ridgeClasses[other][index])).join();
      curves.set(key, [...(curves.get(key) ?? []), index]);
    });
    return [...curves.values()].flatMap((curve) => {
      const edges = curve.map((index, position) => [index, curve[(position + 1) % curve.length]]);
      return isClosed[name] ? edges : edges.slice(0, -1);
    });
  });
}

function drawManifold(canvas) {
  const view = views[canvas.dataset.view], context = canvas.getContext("2d"), center = canvas.width / 2;
  const scale = (0.95 * center) / Math.max(...view.points.map((point) => Math.hypot(...point)));
  // Returns canvas x, canvas y and depth, which increases toward the viewer.
  const projectPoint = ([x, y, z]) => {
    const right = x * Math.cos(azimuth) - y * Math.sin(azimuth);
    const forward = x * Math.sin(azimuth) + y * Math.cos(azimuth);
    const up = forward * Math.cos(tilt) + z * Math.sin(tilt);
    const depth = z * Math.cos(tilt) - forward * Math.sin(tilt);
    return [center + scale * right, center - scale * up, depth];
  };
  const { classCount, circleFraction } = readouts[readoutSelect.value];
  const pointClasses = view.pointClasses[readoutSelect.value];
  const markers = view.points.map((point, index) => [...projectPoint(point), pointClasses[index]]);
  context.clearRect(0, 0, canvas.width, canvas.height);
  for (const [x, y, , classIndex] of markers.sort((a, b) => a[2] - b[2])) {
    const hue = (360 * circleFraction * classIndex) / classCount;
    context.fillStyle = classIndex < 0 ? "#9998" : `hsl(${hue} 75% 48% / .7)`;
    context.beginPath();
    context.arc(x, y, 4.5, 0, 2 * Math.PI);
    context.fill();
  }
  const ridge = view.ridge.map(projectPoint);
  context.lineWidth = ridge.length > 100 ? 0.8 : 2;
  context.beginPath();
  for (const [start, end] of (view.edges ??= findRidgeEdges(view))) {
    context.moveTo(ridge[start][0], ridge[start][1]);
    context.lineTo(ridge[end][0], ridge[end][1]);
  }
  context.stroke();
}

function rotateViews(deltaX, deltaY) {
  azimuth += deltaX * RADIANS_PER_PIXEL;
  tilt -= deltaY * RADIANS_PER_PIXEL;
  canvases.forEach(drawManifold);
}

for (const canvas of canvases) {
  canvas.onpointermove = (event) => event.buttons && rotateViews(event.movementX, event.movementY);
  canvas.onkeydown = (event) => {
    if (event.key in ARROW_KEY_PIXELS) {
      event.preventDefault();
      rotateViews(...ARROW_KEY_PIXELS[event.key]);
    }
  };
}
readoutSelect.onchange = () => canvases.forEach(drawManifold);
canvases.forEach(drawManifold);
