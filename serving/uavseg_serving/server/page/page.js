// The page that segments dropped files, one after the other. It follows viewer.js in one script.
// Addresses are relative, so that the page also works under a gateway's path prefix.
const part = (id) => document.getElementById(id);
const pause = (seconds) => new Promise((done) => setTimeout(done, 1000 * seconds));
const MAX_TRIES = 6;
const RECONNECT_SECONDS = 2;
const SIGN_IN = "The gateway wants you to sign in. Do that in another tab, and try again.";
const DOWN = "The predictor is not running behind its gateway, or is still starting. Try again in a moment.";
const FOR_LARGE_FILES = "Send a smaller one, or use `uavseg predict` or the `batch` pipeline.";
const CAUSES = {
  429: "The predictor is busy. Try again in a moment.",
  502: DOWN,
  503: DOWN,
  504: "The gateway stopped waiting for the predictor. Try again, or send a smaller image.",
};
// For the statuses that come without the predictor's own message.
const GATEWAY_CAUSES = {
  0: SIGN_IN, // A redirect.
  401: SIGN_IN,
  403: SIGN_IN,
  413: `The file is larger than the gateway in front of the predictor allows. ${FOR_LARGE_FILES}`,
};

const VERDICTS = new Map([
  [true, " Unfamiliar to the model."],
  [false, ""],
]);

const viewer = new Viewer(part("viewer"), { classes: [] });
let queue = Promise.resolve();
let cancellation = new AbortController();
let token = "";
let modelName;
let latest = []; // The uploads that came together last.

class TokenError extends Error {}

// Returns the body of a JSON answer, or throws an error that is worded for the page's user.
async function ask(address, options = {}) {
  for (let tries = 1; ; tries++) {
    let reply, body;
    try {
      const headers = token ? { authorization: `Bearer ${token}` } : {};
      reply = await fetch(address, { ...options, headers, redirect: "manual" });
      body = await reply.blob();
    } catch {
      throw new Error("The predictor cannot be reached. Check that it is running, and try again.");
    }
    const isJson = body.type.startsWith("application/json");
    if (reply.ok && isJson) return body;
    if (reply.headers.get("www-authenticate")?.includes("uavseg")) {
      token = prompt("This predictor needs its token:")?.replace(/[^!-~]/g, "");
      if (!token) throw new TokenError("This predictor needs its token. Ask the person who runs it.");
    } else if (reply.status === 429 && tries < MAX_TRIES) {
      await pause(tries * (reply.headers.get("retry-after") ?? 1));
    } else {
      const told = isJson && (await parse(body).catch(() => null))?.error;
      const other = GATEWAY_CAUSES[reply.status] ?? `The gateway answered ${reply.status}, and no result.`;
      throw new Error(CAUSES[reply.status] ?? (told && typeof told === "string" ? told : other));
    }
  }
}

const parse = async (body) => JSON.parse(await body.text());

async function findModel(signal) {
  if (modelName) return modelName;
  const [name] = (await parse(await ask("v1/models", { signal }))).models;
  const { classes, versions } = await parse(await ask(`v2/models/${encodeURIComponent(name)}`, { signal }));
  document.title = document.querySelector("h1").textContent = name;
  part("classes").textContent = `: ${classes.map((label) => label.name).join(", ")}`;
  part("version").textContent = `Version ${versions[0]}`;
  part("status").textContent = "";
  return (modelName = name);
}

async function connect() {
  try {
    await findModel();
  } catch (error) {
    part("status").textContent = error.message;
    if (!(error instanceof TokenError)) pause(RECONNECT_SECONDS).then(connect);
  }
}

async function segment(file, signal) {
  const limit = part("file").dataset.maxBytes;
  if (file.isFolder) throw new Error("This is a folder. Open it, and drop the photos in it.");
  if (!file.size) throw new Error("The file is empty.");
  if (file.size > limit) throw new Error(`The file is over ${limit / 1e6} MB. ${FOR_LARGE_FILES}`);
  // In a form, no file can be mistaken for a request in JSON.
  const body = new FormData();
  for (const [name, value] of new FormData(part("settings"))) if (value.trim()) body.append(name, value.trim());
  body.append("file", file, "upload");
  const address = `v1/models/${encodeURIComponent(await findModel(signal))}:predict?output=mask,view,shares`;
  return ask(address, { method: "POST", body, signal });
}

// One file's row in the list. Its answer is kept as a blob, which the browser may move to disk.
class Upload {
  constructor(file, batch) {
    Object.assign(this, { file, batch, row: element("li") });
    this.enqueue();
  }

  enqueue() {
    const { signal } = cancellation;
    this.hasFailed = false;
    this.say("Waiting.", "muted");
    showFailures();
    queue = queue.then(() => this.run(signal));
  }

  say(text, className, action, onclick) {
    const button = action ? element("button", { onclick }, action) : "";
    this.row.replaceChildren(element("b", {}, this.file.name), ": ", element("span", { className }, text), button);
  }

  async run(signal) {
    const started = Date.now();
    const seconds = () => `${Math.round((Date.now() - started) / 1000)} s`;
    const tick = () => (part("progress").textContent = `Segmenting ${this.file.name}: ${seconds()}`);
    const timer = setInterval(tick, 500);
    tick();
    part("busy").hidden = false;
    this.say("Being segmented.", "muted");
    try {
      this.answer = await segment(this.file, signal);
      const result = await parse(this.answer);
      const verdict = VERDICTS.get(result.unfamiliar) ?? " Its familiarity could not be judged.";
      const border = result.border ? " Its border was left out." : "";
      const showAgain = async () => this.show(await parse(this.answer));
      this.say(`Done in ${seconds()}.${verdict}${border}`, "", "Show", showAgain);
      if (!this.batch.isShown) await this.show(result);
    } catch (error) {
      this.batch = {}; // A second try is shown as soon as it succeeds.
      this.say(signal.aborted ? "Cancelled." : error.message, "failed", "Try again", () => this.enqueue());
      this.hasFailed = true;
      showFailures();
    }
    clearInterval(timer);
    part("busy").hidden = true;
  }

  async show({ mask, view, shares, model_version, unfamiliar, border }) {
    const link = part("download");
    const isGeoTiff = mask.media_type === "image/tiff";
    this.batch.isShown = true;
    part("uploads").querySelector("[aria-pressed]")?.removeAttribute("aria-pressed");
    this.row.querySelector("button").ariaPressed = true;
    URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(new Blob([fromBase64(mask.b64)], { type: mask.media_type }));
    link.download = `${this.file.name.replace(/\.[^.]*$/, "")}-mask.${isGeoTiff ? "tif" : "png"}`;
    link.textContent = `Download the mask of ${this.file.name} as a ${isGeoTiff ? "GeoTIFF" : "PNG"}`;
    part("version").textContent = `Version ${model_version}`;
    part("unfamiliar").hidden = !unfamiliar;
    part("unjudged").hidden = VERDICTS.has(unfamiliar);
    part("border").hidden = !border;
    part("result").hidden = false;
    viewer.classes = shares;
    await viewer.show({ ...view, name: this.file.name }, shares.map(({ share }) => share));
    part("uploads").scrollIntoView();
  }
}

// The failures among the latest files lead the list, and their count stays in view wherever the page is scrolled.
function showFailures() {
  const failed = latest.filter(({ hasFailed }) => hasFailed);
  part("failures").hidden = !failed.length || latest.length === 1;
  part("failures").firstChild.textContent = `${failed.length} of ${latest.length} files failed.`;
  if (!failed.length) return;
  part("uploads").prepend(...failed.map(({ row }) => row));
  part("uploads").scrollTop = 0;
}

// Of the files that come together, the first that succeeds is shown. An earlier result would be taken for theirs.
function add(files) {
  if (!files.length) return;
  const batch = {};
  latest = files.map((file) => new Upload(file, batch));
  part("result").hidden = true;
  part("uploads").querySelector("[aria-pressed]")?.removeAttribute("aria-pressed");
  part("uploads").prepend(...latest.map(({ row }) => row));
  part("uploads").scrollTop = 0;
  part("uploads").scrollIntoView();
  showFailures();
}

part("cancel").onclick = () => {
  cancellation.abort();
  cancellation = new AbortController();
};
part("file").onchange = ({ target }) => {
  add([...target.files]);
  target.value = "";
};
// The browser would offer a picture that is dragged within the page as a file.
document.ondragstart = (event) => event.preventDefault();
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  add(items.map((item) => Object.assign(item.getAsFile(), { isFolder: item.webkitGetAsEntry()?.isDirectory })));
};
// A file that is dropped at once waits for this, so that the token is asked for only once.
queue = connect();
