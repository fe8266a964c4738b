// A model that calls the tool that a message names, and Salesforce orgs of any size.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const PAGE_ROWS = 2000;
const FIELDS = 40;
export const ANSWER = Array.from({ length: 50 }, (_, index) => `word${index}`).join(' ');

async function listen(handle) {
  const server = createServer(handle);
  server.keepAliveTimeout = 600_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${server.address().port}`;
  return { address, url: `http://${address}`, stop: () => server.close().closeAllConnections() };
}

/** The model answers only if the tool's result holds `proof`, which is encoded so that no message is its own proof. */
export const asking = (tool, args, proof) => `CALL ${JSON.stringify({ tool, args, proof: btoa(proof) })} END`;

/** The model calls no tool, and answers only if its prompt holds `proof`. */
export const knowing = (question, proof) => `${question} ${asking(undefined, undefined, proof)}`;

export const startModel = () =>
  listen(async (request, response) => {
    const { messages } = await json(request);
    const wish = /CALL (.*) END/.exec(messages.findLast(({ role }) => role === 'user').content);
    const { tool, args, proof } = wish ? JSON.parse(wish[1]) : {};
    const { role, content } = messages.at(-1);
    const call = { index: 0, id: 'call_1', type: 'function', function: { name: tool, arguments: JSON.stringify(args) } };
    const calls = tool && role !== 'tool';
    const holdsProof = (message) => message.content.includes(atob(proof));
    const reply = !wish || (tool ? [{ content }] : messages).some(holdsProof) ? ANSWER : content.slice(0, 300);
    const deltas = calls ? [{ tool_calls: [call] }] : reply.split(/(?= )/).map((content) => ({ content }));
    const chunks = [
      ...deltas.map((delta) => ({ choices: [{ index: 0, delta }] })),
      { choices: [{ index: 0, delta: {}, finish_reason: calls ? 'tool_calls' : 'stop' }] },
      { choices: [], usage: { prompt_tokens: 100, completion_tokens: 50 } },
    ];
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    response.end(`${chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join('')}data: [DONE]\n\n`);
  });

/** Every query gives `rows` rows of the first object. */
export async function startOrg(objects, rows) {
  const names = Array.from({ length: objects }, (_, index) => `Thing${index}__c`);
  const entry = (name) => ({ name, label: name, custom: true, queryable: true, keyPrefix: 'a00' });
  const field = (name, type) => ({ name, label: name, type, nillable: true });
  const custom = Array.from({ length: FIELDS - 2 }, (_, index) => field(`Field${index}__c`, 'string'));
  const fields = [field('Id', 'id'), field('Name', 'string'), ...custom];
  const record = (index) => ({
    attributes: { type: names[0] },
    Id: `a00${String(index).padStart(12, '0')}AAA`,
    Name: `Row ${index}`,
    Field0__c: 'Some text of an ordinary length',
  });
  const pages = Array.from({ length: Math.ceil(rows / PAGE_ROWS) }, (_, page) => {
    const [first, end] = [page * PAGE_ROWS, Math.min(rows, (page + 1) * PAGE_ROWS)];
    const records = Array.from({ length: end - first }, (_, index) => record(first + index));
    const nextRecordsUrl = end < rows ? `/services/data/v66.0/query/${page + 1}` : undefined;
    return JSON.stringify({ totalSize: rows, done: !nextRecordsUrl, nextRecordsUrl, records });
  });
  const org = await listen((request, response) => {
    const [, resource, name] = /\/v[\d.]+\/(\w+)\/?(\w*)/.exec(request.url) ?? [];
    const send = (body) => response.end(JSON.stringify(body));
    request.resume();
    if (resource === 'query') return response.end(pages[Number(name)]);
    if (resource === 'sobjects' && !name) return send({ sobjects: names.map(entry) });
    if (resource === 'sobjects' && names.includes(name)) return send({ ...entry(name), fields });
    if (request.url.endsWith('/oauth2/token')) {
      const id = `${org.url}/id/00D000000000001EAA/005000000000001AAA`;
      return send({ access_token: 'token', token_type: 'Bearer', instance_url: org.url, id });
    }
    response.statusCode = 404;
    send([{ errorCode: 'NOT_FOUND', message: 'The requested resource does not exist' }]);
  });
  return { ...org, names };
}
