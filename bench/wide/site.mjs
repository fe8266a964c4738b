// A site is a running server, with a client for each of its interfaces.

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { createClient } from 'graphql-ws';
import WebSocket from 'ws';
import { field } from '../adapters/ambit.mjs';
import { ANSWER } from '../stand-ins.mjs';

const exec = promisify(execFile);

export function expect(text, part) {
  if (!String(text).includes(part)) throw new Error(`"${part}" is not in: ${String(text).slice(0, 200)}`);
}

/** The ways into one server. */
export function interfaces(server, headers) {
  const { http, port, dir } = server;
  const url = `http://127.0.0.1:${port}`;
  const key = headers.authorization.split(' ')[1];
  const post = async (path, body, more) => JSON.parse(await http.call('POST', path, body, { ...headers, ...more }));
  const connectionParams = { token: key };
  const socket = createClient({ url: `ws://127.0.0.1:${port}/graphql`, webSocketImpl: WebSocket, connectionParams, lazy: false, onNonLazyError() {} });
  // Each gives all of an operation's results.
  const graphql = {
    HTTP: async (query) => [field(await post('/graphql', { query }))],
    async SSE(query) {
      const results = [];
      await http.stream('/graphql', { query }, (result) => results.push(field(result)), headers);
      return results;
    },
    async WebSocket(query) {
      const results = [];
      for await (const result of socket.iterate({ query })) results.push(field(result));
      return results;
    },
  };
  async function mcp(agentId, method, params) {
    const accept = 'application/json, text/event-stream';
    const { result, error } = await post(`/mcp/${agentId}`, { jsonrpc: '2.0', id: 1, method, params }, { accept });
    if (error || result.isError) throw new Error(JSON.stringify(error ?? result));
    return JSON.stringify(result);
  }
  async function cli(args, input = '') {
    const env = { AMBIT_URL: url, AMBIT_KEY: key, PATH: process.env.PATH };
    const running = exec(`/proc/${server.pid}/exe`, args, { cwd: dir, env, maxBuffer: 1 << 30 });
    running.child.stdin.end(input);
    return (await running).stdout;
  }
  async function batch(requests) {
    const { results } = await post('/v1/invocations', { waitSeconds: 50, requests });
    for (const result of results) expect(result.reply ?? JSON.stringify(result), ANSWER);
    return results;
  }
  /** Runs an operation whose variable `$file` is an upload. */
  async function upload(query, file) {
    const body = new FormData();
    body.set('operations', JSON.stringify({ query, variables: { file: null } }));
    body.set('map', JSON.stringify({ file: ['variables.file'] }));
    body.set('file', file);
    return field(await (await fetch(`${url}/graphql`, { method: 'POST', headers, body })).json());
  }
  const download = async (path) => Buffer.from(await (await fetch(url + path, { headers })).arrayBuffer());
  /** Follows a run to its end, and expects the whole reply. */
  async function follow(run, send = graphql.SSE) {
    const events = await send(`subscription { runEvents(runId: "${run.id}") { cursor ... on TextDelta { text } } }`);
    expect(events.map(({ text }) => text ?? '').join(''), ANSWER);
  }
  const streamed = (send) => async ({ agentId, conversationId, message }) => {
    const text = JSON.stringify(message);
    const mutation = conversationId
      ? `messageSend(conversationId: "${conversationId}", text: ${text})`
      : `conversationStart(input: {agentId: "${agentId}", message: ${text}})`;
    const [{ run }] = await send(`mutation { ${mutation} { run { id } userErrors { message } } }`);
    await follow(run, send);
  };
  const turn = {
    SSE: streamed(graphql.SSE),
    WebSocket: streamed(graphql.WebSocket),
    Flow: (request) => batch([request]),
    MCP: async ({ agentId, ...rest }) => expect(await mcp(agentId, 'tools/call', { name: 'agent_ask', arguments: rest }), ANSWER),
    CLI: async ({ agentId, message }) => expect(await cli(['chat', agentId], `${message}\n`), ANSWER),
  };
  const get = (path) => http.call('GET', path, undefined, headers);
  const call = async (query, variables) => field(await post('/graphql', { query, variables }));
  const stop = () => (socket.dispose(), server.stop());
  return { ...server, call, graphql, upload, download, mcp, cli, batch, follow, turn, get, stop };
}

/** A conversation of ten messages. */
export async function converse(site, agentId) {
  const [{ conversationId }] = await site.batch([{ agentId, message: 'What is the refund policy?' }]);
  await site.batch(Array(4).fill({ agentId, conversationId, message: 'And what about shipping?' }));
  return conversationId;
}

/** An act that calls a tool through MCP, with no model. */
export const direct = (name, args) => ({ site, agentId }) => site.mcp(agentId, 'tools/call', { name, arguments: args });
