// Holds one stream of changes for all tabs, as a browser allows only six connections to a host.
// Each tab says whether it is watching, and the stream is open only while one is.

const RETRY = 3000;
const watchers = new Set();
let stream = null;

function tell(message) {
  for (const port of watchers) port.postMessage(message);
}

function close() {
  stream?.close();
  stream = null;
}

function adjust() {
  if (!watchers.size) return close();
  if (stream) return;
  stream = new EventSource("../../api/v1/changes");
  stream.onmessage = (event) => tell(JSON.parse(event.data));
  stream.onerror = () => {
    close();
    tell(null);
    setTimeout(adjust, RETRY);
  };
}

function serve(port) {
  port.onmessage = ({ data: isWatching }) => {
    if (!isWatching) watchers.delete(port);
    else watchers.add(port);
    if (isWatching && stream?.readyState === EventSource.OPEN) port.postMessage({ everything: true });
    adjust();
  };
}

if ("onconnect" in self) self.onconnect = (event) => serve(event.ports[0]);
else serve(self);
