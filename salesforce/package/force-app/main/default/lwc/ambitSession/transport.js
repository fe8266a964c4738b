/** @typedef {{token: string, tokenExpiresAt: string}} Grant */

const SECOND = 1000;
const MINUTE = 60 * SECOND;

/** Talks to the server with a conversation token, and keeps that token fresh. */
export class Transport {
  _url;
  _renew;
  _token = '';
  _closed = false;
  /** @type {Promise<void> | undefined} */
  _renewing;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  _timer;

  /**
   * @param {string} url
   * @param {Grant} grant
   * @param {() => Promise<Grant>} renew
   */
  constructor(url, grant, renew) {
    this._url = url.replace(/\/+$/, '');
    this._renew = renew;
    this._accept(grant);
  }

  close() {
    this._closed = true;
    clearTimeout(this._timer);
  }

  /** Callers at the same moment share one renewal. */
  renew() {
    this._renewing ??= this._renew()
      .then((grant) => this._accept(grant))
      .finally(() => (this._renewing = undefined));
    return this._renewing;
  }

  /**
   * Runs an operation with one root field, and gives that field.
   * @param {string} query
   * @param {Record<string, unknown>} variables
   * @param {File[]} attachments
   */
  async call(query, variables, attachments = []) {
    const request = attachments.length ? multipart(query, variables, attachments) : json(query, variables);
    const field = rootField(await (await this._fetch('/graphql', request)).json());
    if (field.userErrors?.length) throw new Error(field.userErrors[0].message);
    return field;
  }

  /**
   * Every result of a subscription that ends. The body is read whole, so it needs no streaming.
   * @param {string} query
   * @param {Record<string, unknown>} variables
   */
  async replay(query, variables) {
    const response = await this._fetch('/graphql', json(query, variables, { Accept: 'text/event-stream' }));
    const lines = (await response.text()).split('\n').filter((line) => /^data: ?\{/.test(line));
    return lines.map((line) => rootField(JSON.parse(line.slice('data:'.length))));
  }

  /** @param {string} path */
  async download(path) {
    if (!path.startsWith('/')) throw new Error('This file cannot be downloaded.');
    return (await this._fetch(path, {})).blob();
  }

  /**
   * Follows one subscription over `graphql-transport-ws`. Gives a function that stops it without `onClose`.
   * @param {string} query
   * @param {Record<string, unknown>} variables
   * @param {{onOpen: () => void, onEvent: (event: any) => void, onClose: (refused: boolean) => void}} listener
   */
  subscribe(query, variables, { onOpen, onEvent, onClose }) {
    const socket = new WebSocket(`${this._url.replace(/^http/, 'ws')}/graphql`, 'graphql-transport-ws');
    const send = (/** @type {object} */ frame) => socket.send(JSON.stringify(frame));
    /** @type {ReturnType<typeof setTimeout>} */
    let silence;
    const stop = () => {
      clearTimeout(silence);
      socket.onopen = socket.onmessage = socket.onclose = null;
      socket.close();
    };
    const end = (refused = false) => {
      stop();
      onClose(refused);
    };

    // A dead network closes nothing, so silence is answered with a ping, and more silence with a new socket.
    silence = setTimeout(end, 10 * SECOND);
    const ping = () => {
      send({ type: 'ping' });
      silence = setTimeout(end, 10 * SECOND);
    };

    socket.onerror = () => undefined;
    socket.onopen = () => send({ type: 'connection_init', payload: { token: this._token } });
    socket.onclose = ({ code }) => end(code === 4403);
    socket.onmessage = ({ data }) => {
      clearTimeout(silence);
      silence = setTimeout(ping, 20 * SECOND);
      const { type, payload } = JSON.parse(data);
      const errors = type === 'error' ? payload : payload?.errors;
      if (errors?.length || type === 'complete') {
        end(errors?.[0].extensions?.code === 'UNAUTHENTICATED');
      } else if (type === 'connection_ack') {
        send({ type: 'subscribe', id: '1', payload: { query, variables } });
        onOpen();
      } else if (type === 'next') {
        onEvent(rootField(payload));
      } else if (type === 'ping') {
        send({ type: 'pong' });
      }
    };
    return stop;
  }

  /** @param {Grant} grant */
  _accept({ token, tokenExpiresAt }) {
    this._token = token;
    clearTimeout(this._timer);
    if (this._closed) return;
    // Bounded, since the browser's clock may be wrong. If this renewal fails, the next 401 tries again.
    const delay = Math.min(Math.max((Date.parse(tokenExpiresAt) - Date.now()) * 0.7, 30 * SECOND), 10 * MINUTE);
    this._timer = setTimeout(() => this.renew().catch(() => undefined), delay);
  }

  /**
   * @param {string} path
   * @param {RequestInit} request
   */
  async _fetch(path, request) {
    const attempt = () =>
      fetch(this._url + path, {
        ...request,
        headers: { ...request.headers, Authorization: `Bearer ${this._token}` },
      }).catch((cause) => {
        throw new Error('Ambit could not be reached.', { cause });
      });
    let response = await attempt();
    if (response.status === 401) {
      await this.renew();
      response = await attempt();
    }
    if (response.ok) return response;
    const body = await response.json().catch(() => undefined);
    throw new Error(body?.errors?.[0]?.message ?? `Ambit answered with HTTP ${response.status}.`);
  }
}

/**
 * @param {{data?: Record<string, any>, errors?: {message: string}[]}} result
 * @returns {any}
 */
function rootField({ data, errors }) {
  if (errors?.length) throw new Error(errors[0].message);
  const [field] = Object.values(data ?? {});
  if (!field) throw new Error('This conversation no longer exists.');
  return field;
}

/**
 * @param {string} query
 * @param {Record<string, unknown>} variables
 */
function json(query, variables, headers = {}) {
  return {
    method: 'POST',
    headers: { 'Content-Type': 'application/json', ...headers },
    body: JSON.stringify({ query, variables }),
  };
}

/**
 * @param {string} query
 * @param {Record<string, unknown>} variables
 * @param {File[]} files
 */
function multipart(query, variables, files) {
  const body = new FormData();
  body.append('operations', JSON.stringify({ query, variables: { ...variables, attachments: files.map(() => null) } }));
  body.append(
    'map',
    JSON.stringify(Object.fromEntries(files.map((_, index) => [index, [`variables.attachments.${index}`]]))),
  );
  files.forEach((file, index) => body.append(String(index), file));
  return { method: 'POST', body };
}
