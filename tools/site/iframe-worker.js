// The search runs in a web worker, which browsers refuse to a page that is opened as a file. A hidden frame stands in.
// Material would fetch such a stand-in from another host, unless it is given one of this name.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), { srcdoc: `<script src="${url}"></script>` });
      frame.style.display = "none";
      this.inside = new Promise((resolve) => frame.addEventListener("load", () => resolve(frame.contentWindow)));
      this.inside.then((inside) => {
        inside.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      });
      document.body.append(frame);
    }

    postMessage(data) {
      this.inside.then((inside) => inside.dispatchEvent(new MessageEvent("message", { data })));
    }
  };
}
