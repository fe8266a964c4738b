import { createElement } from 'lwc';

export const settle = (ms = 0) => jest.advanceTimersByTimeAsync(ms);

export async function mount(component, properties = {}) {
  const element = Object.assign(createElement('c-subject', { is: component }), properties);
  document.body.appendChild(element);
  await settle();
  return element;
}

export function unmount() {
  while (document.body.firstChild) document.body.firstChild.remove();
}

/** Looks through the shadow roots of this package's components. */
export function all(element, selector) {
  return [...element.shadowRoot.querySelectorAll('*')].flatMap((node) => [
    ...(node.matches(selector) ? [node] : []),
    ...(node.localName.startsWith('c-') ? all(node, selector) : []),
  ]);
}

export function textOf(element) {
  return all(element, 'p, h3, li, th, td, pre, caption')
    .map((node) => node.textContent)
    .join('|');
}

export function control(element, label) {
  const controls = all(element, '*').filter((node) => node.localName.startsWith('lightning-'));
  return controls.find((node) => node.label === label || node.alternativeText === label);
}

export async function click(element, label) {
  control(element, label).click();
  await settle();
}

export async function fill(element, label, value) {
  Object.assign(control(element, label), { value }).dispatchEvent(new CustomEvent('change'));
  await settle();
}

export const APPROVAL = {
  id: 'approval',
  why: 'It changes a record.',
  risk: 'MEDIUM',
  viewerCanDecide: true,
  call: { tool: 'salesforce_update', arguments: {} },
  changes: [
    { object: 'Case', verb: 'UPDATE', recordId: 'case', before: { Priority: null }, after: { Priority: 'High' } },
  ],
};

/** Stands in for `fetch` and `WebSocket`. An answer is a root field, an HTTP status or an error to throw. */
export function fakeServer() {
  const server = {
    requests: [],
    sockets: [],
    answers: {},
    runs: [],
    messages: [],
    files: [],
    handover: null,
    replay: [],
  };
  server.sent = (name) => server.requests.filter((request) => request.name === name);

  global.fetch = async (url, { body, headers }) => {
    const { query, variables } = JSON.parse(body instanceof FormData ? body.get('operations') : (body ?? '{}'));
    const name = query ? /^\w+ (\w+)/.exec(query)[1] : 'Download';
    server.requests.push({ name, url, variables, body, authorization: headers.Authorization });
    const answer = server.answers[name]?.shift() ?? {
      handover: server.handover,
      files: [...server.files],
      runs: { nodes: [...server.runs].reverse() },
      messages: { nodes: [...server.messages].reverse(), pageInfo: { hasNextPage: false } },
    };
    if (answer instanceof Error) throw answer;
    if (typeof answer === 'number') return { status: answer, json: async () => ({}) };
    return {
      ok: true,
      json: async () => ({ data: { answer } }),
      text: async () => server.replay.map((event) => `data: ${JSON.stringify({ data: { event } })}\n\n`).join(''),
      blob: async () => new Blob(['bytes']),
    };
  };

  global.WebSocket = class {
    frames = [];

    constructor() {
      server.sockets.push(this);
    }

    send(frame) {
      this.frames.push(JSON.parse(frame));
    }

    close() {
      this.closed = true;
    }
  };

  let cursor = 0;
  const receive = (frame) => server.sockets.at(-1).onmessage({ data: JSON.stringify(frame) });
  server.accept = () => {
    server.sockets.at(-1).onopen();
    receive({ type: 'connection_ack' });
  };
  server.emit = (type, fields) => {
    receive({
      type: 'next',
      payload: { data: { event: { __typename: type, runId: 'run', cursor: `c${++cursor}`, ...fields } } },
    });
    return settle();
  };
  return server;
}
