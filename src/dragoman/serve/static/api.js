// Talking to the server. Addresses are relative, so the page also works under a proxy's prefix.

let key = "";

export function useKey(given) {
  key = given.trim();
}

function failure(message, status) {
  return Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { status });
}

/** GET, or POST with `fields` as a form. */
export async function request(path, fields, signal) {
  const options = { headers: key ? { Authorization: `Bearer ${key}` } : {}, signal };
  if (fields) {
    options.method = "POST";
    options.body = new FormData();
    for (const [name, value] of Object.entries(fields)) options.body.append(name, value);
  }
  const response = await fetch(path, options);
  const answer = await response.json().catch(() => ({ error: response.statusText || "The server failed" }));
  if (!response.ok) throw failure(answer.error.message ?? answer.error, response.status);
  return answer;
}

/** One live stream. Each message has one answer, and the next is sent only after it. */
export class Stream {
  #socket;
  #waiting = null;
  #failure = null;

  static async open(settings) {
    const stream = new Stream();
    await stream.#answer();
    const ready = await stream.#send(JSON.stringify({ type: "start", api_key: key, ...settings }));
    stream.retranslates = ready.retranslates;
    return stream;
  }

  constructor() {
    this.#socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws"));
    this.#socket.onopen = () => this.#waiting?.resolve();
    this.#socket.onclose = () => this.#fail(failure("The connection to the server was lost"));
    this.#socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.type === "error") return this.#fail(failure(message.error, message.status));
      if (message.type === "done") this.#failure = failure("The server has stopped");
      this.#waiting?.resolve(message);
    };
  }

  get isOpen() {
    return !this.#failure;
  }

  /** Takes text, or an Int16Array. */
  push(input) {
    return this.#send(typeof input === "string" ? JSON.stringify({ type: "text", text: input }) : input);
  }

  finish() {
    return this.#send(JSON.stringify({ type: "finish" }));
  }

  close() {
    this.#socket.close();
  }

  #send(data) {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#socket.send(data);
    return this.#answer();
  }

  #answer() {
    return new Promise((resolve, reject) => (this.#waiting = { resolve, reject }));
  }

  #fail(error) {
    this.#failure ??= error;
    this.#waiting?.reject(this.#failure);
  }
}
