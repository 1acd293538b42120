// The camera, or a video in its place, streamed to the server as JPEG frames.

import { drawSkeleton } from "./charts.js";
import { h, setChildren } from "./dom.js";

const MAX_SIDE_PX = 640;
const JPEG_QUALITY = 0.85;
// Frames are dropped while the server is this far behind, so a slow machine never builds up a delay.
const MAX_PENDING_FRAMES = 3;
const CAMERA_ERRORS = {
  NotAllowedError: "The browser is not allowed to use the camera. Allow it with the icon in the address bar, and in the system's privacy settings, then try again.",
  NotFoundError: "No camera was found. Connect one and try again, or use a video file.",
  NotReadableError: "The camera is in use by another program. Close that program, then try again.",
};

/** Dispatches "frame" with the server's state for a frame, "ended", and "failed" with a message. */
export class CameraStage extends EventTarget {
  #video = Object.assign(h("video", { playsinline: true }), { muted: true });
  #overlay = h("canvas");
  #message = h("div.message");
  #status = h("p.status", { hidden: true });
  #socket = null;
  #pendingCount = 0;
  #sendQueue = Promise.resolve();
  #replyHandlers = [];
  #openCount = 0;
  isStreaming = false;
  element = h("div.stage", null, this.#video, this.#overlay, this.#message, this.#status);

  setMessage(...children) {
    setChildren(this.#message, children);
  }

  setStatus(text, isRecording = false) {
    setChildren(this.#status, text).hidden = !text;
    this.#status.classList.toggle("recording", isRecording);
  }

  /** Open the camera, or the video at `videoUrl`, and start the analysis that `settings` selects. */
  async open(settings, videoUrl = null) {
    const openCount = ++this.#openCount;
    const isSuperseded = () => openCount !== this.#openCount;
    this.setMessage(videoUrl ? "Opening the video…" : "Waiting for the camera…");
    this.element.classList.toggle("mirrored", !videoUrl);
    try {
      if (videoUrl) await this.#loadVideo(videoUrl);
      else await this.#loadCamera(isSuperseded);
      if (isSuperseded()) return false;
      this.setMessage("Getting ready… The first start downloads the pose networks (36 MB).");
      await this.#connect();
      await this.sendCommand("open", settings);
      await this.#video.play();
    } catch (error) {
      if (!isSuperseded()) this.#fail(CAMERA_ERRORS[error.name] ?? error.message);
      return false;
    }
    this.setMessage();
    this.#video.onended = () => this.dispatchEvent(new Event("ended"));
    this.isStreaming = true;
    this.#captureFrames(this.#socket);
    return true;
  }

  /** Send a command after the frames captured so far, and return the server's reply. */
  sendCommand(command, parameters = {}) {
    return new Promise((resolve, reject) => {
      this.#replyHandlers.push({ resolve, reject });
      this.#enqueue(JSON.stringify({ command, ...parameters }));
    });
  }

  close() {
    this.#openCount++;
    this.isStreaming = false;
    const socket = this.#socket;
    this.#socket = null;
    socket?.close();
    for (const handler of this.#replyHandlers.splice(0)) handler.reject(new Error("The camera was closed."));
    for (const track of this.#video.srcObject?.getTracks() ?? []) track.stop();
    this.#video.srcObject = null;
    this.#video.removeAttribute("src");
    this.#video.load();
    drawSkeleton(this.#overlay, null, [1, 1]);
    this.setStatus("");
  }

  #fail(message) {
    this.close();
    this.setMessage(h("p", { role: "alert" }, message));
    this.dispatchEvent(new Event("failed"));
  }

  async #loadCamera(isSuperseded) {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480, frameRate: 30 } });
    const [track] = stream.getVideoTracks();
    if (isSuperseded()) return track.stop();
    track.onended = () => this.#fail("The camera was disconnected. What was recorded so far is saved.");
    this.#video.srcObject = stream;
  }

  #loadVideo(url) {
    return new Promise((resolve, reject) => {
      this.#video.onloadeddata = resolve;
      this.#video.onerror = () => reject(new Error("The browser cannot play this video. Add it under Sessions, which reads more formats."));
      this.#video.src = url;
    });
  }

  #connect() {
    const socket = (this.#socket = new WebSocket(new URL("ws/camera", location.href).href.replace("http", "ws")));
    this.#pendingCount = 0;
    socket.onmessage = (event) => socket === this.#socket && this.#handleMessage(JSON.parse(event.data));
    return new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onclose = () => {
        if (socket === this.#socket) this.#fail("The connection to kineme was lost. What was recorded so far is saved.");
        reject(new Error("The connection was closed."));
      };
    });
  }

  #handleMessage(message) {
    if (message.type === "error") return this.#fail(message.error);
    if (message.type === "reply") return this.#replyHandlers.shift()?.resolve(message);
    this.#pendingCount--;
    drawSkeleton(this.#overlay, message.points, message.size);
    this.dispatchEvent(new CustomEvent("frame", { detail: message }));
  }

  #enqueue(content) {
    const socket = this.#socket;
    this.#sendQueue = this.#sendQueue.then(async () => {
      const data = await content;
      if (socket?.readyState === WebSocket.OPEN) socket.send(data);
    });
  }

  #captureFrames(socket) {
    const video = this.#video, canvas = h("canvas");
    const scale = Math.min(1, MAX_SIDE_PX / Math.max(video.videoWidth, video.videoHeight));
    [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight].map((side) => 2 * Math.round(scale * side / 2));
    const context = canvas.getContext("2d", { willReadFrequently: true });
    const captureFrame = (nowMs, metadata) => {
      if (socket !== this.#socket) return;
      video.requestVideoFrameCallback(captureFrame);
      if (this.#pendingCount >= MAX_PENDING_FRAMES) return;
      this.#pendingCount++;
      context.drawImage(video, 0, 0, canvas.width, canvas.height);
      const timeS = video.srcObject ? (metadata.captureTime ?? nowMs) / 1000 : metadata.mediaTime;
      // toBlob waits for idle time, which a busy page may not get for a second; toDataURL does not.
      const image = canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1];
      this.#enqueue(JSON.stringify({ command: "frame", time_s: timeS, image }));
    };
    video.requestVideoFrameCallback(captureFrame);
  }
}

/** Show a countdown on `stage`. Resolves to false if `isCancelled()` turns true first. */
export async function runCountdown(stage, seconds, isCancelled) {
  for (let remaining = seconds; remaining > 0 && !isCancelled(); remaining--) {
    stage.setMessage(h("span.countdown", { role: "timer" }, remaining));
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  if (isCancelled()) return false;
  stage.setMessage();
  return true;
}
