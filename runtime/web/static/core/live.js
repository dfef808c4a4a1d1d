// Hears of changes while the tab is visible.

/** `onChange` gets each event of the stream, and null each time that the stream is lost. */
export function watchChanges(onChange) {
  const script = new URL("stream-worker.js", import.meta.url);
  const port = window.SharedWorker ? new SharedWorker(script).port : new Worker(script);
  const report = () => port.postMessage(!document.hidden);
  port.onmessage = (event) => onChange(event.data);
  document.addEventListener("visibilitychange", report);
  addEventListener("pageshow", report);
  addEventListener("pagehide", () => port.postMessage(false));
  report();
}
