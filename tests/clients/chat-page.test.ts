// The chat page and its embed in a real browser: Debian's Chromium, or $AMBIT_TEST_CHROMIUM.
// With $AMBIT_TEST_SCREENSHOTS set to a folder, each view that axe checks is saved there.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { after, before, test, type TestContext } from 'node:test';
import axe from 'axe-core';
import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core';
import { Chat, type ChatEventFragment, Client, type FileInfoFragment, operations, type VersionPatch } from '../../web/client/src';
import { call, createAgent, eventually, listen, type Output, type Prompt, type RestartableServer, ROOT, startModel, startServer, uploadFile } from './support';

const PATIENT = { timeout: 120_000 };
const PHONE = { viewport: { width: 375, height: 740 }, hasTouch: true, isMobile: true, deviceScaleFactor: 2 };
const HOSTILE = '<img src=x onerror="document.title=\'taken\'">';
const PIXEL = Buffer.from('iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==', 'base64');
const QUESTION = 'How long is the warranty?';
const ANSWER = `A gateway is covered for **three years** from delivery.

| Product | Warranty | Replacement |
| --- | --- | --- |
| Gateway | 3 years | Next working day |
| Sensor | 2 years | Within a week |

To make a claim, send me the serial number from the label.`;

const LOOK: VersionPatch = {
  chatTitle: 'Gateway support',
  nickname: 'Assistant',
  brandColor: '#0f766e',
  welcomeMessage: 'Hello! Ask me about your gateways, orders and returns.',
  disclaimer: 'Answers come from an AI, and can be wrong.',
  suggestedPrompts: [QUESTION, 'Where is my order?'],
  allowAttachments: true,
  tools: ['KNOWLEDGE_BASE'],
  actions: [{ name: 'open_order', description: 'Shows an order.', properties: [{ name: 'number', required: true }] }],
};

let browser: Browser;
let model: Awaited<ReturnType<typeof startModel>>;
let server: RestartableServer;
let owner: Client;
/** A slow reply stops halfway until this resolves. */
let held = Promise.resolve();

function hold() {
  let release = () => {};
  held = new Promise((resolve) => (release = resolve));
  return release;
}

async function* script({ said, results }: Prompt): AsyncGenerator<Output> {
  if (said.includes(QUESTION)) {
    yield results.length > 0 ? ANSWER : { tool: 'knowledge_search', arguments: { query: 'warranty' } };
  } else if (said.includes('my order')) {
    yield results.length > 0 ? 'It is on your screen.' : { tool: 'action_open_order', arguments: { number: 'A-17' } };
  } else if (said.includes('slowly')) {
    yield 'The first half, and ';
    await held;
    yield 'the second half.';
  } else {
    yield said.includes('onerror') ? `You wrote ${HOSTILE} and \`${HOSTILE}\`.` : 'Noted.';
  }
}

before(async () => {
  model = await startModel(script);
  server = await startServer(model.settings);
  owner = new Client({ url: server.url, token: server.key });
  browser = await chromium.launch({ executablePath: process.env.AMBIT_TEST_CHROMIUM ?? '/usr/bin/chromium' });
});

after(async () => {
  model.stop();
  await Promise.all([browser.close(), server.stop()]);
});

async function publish({ patch = {} as VersionPatch, allowedOrigins = [] as string[], isPublic = true } = {}) {
  const { agentId: id, versionId } = await createAgent(server, 'Help desk');
  await uploadFile(server, versionId, new File(['# Warranty\n\nA gateway has a warranty of three years.\n'], 'handbook.md'));
  await owner.request(operations.VersionUpdateDocument, { id: versionId, patch: { ...LOOK, ...patch } });
  await owner.request(operations.VersionDeployDocument, { id: versionId });
  await owner.request(operations.AgentUpdateDocument, { id, patch: { monthlyLimitUsd: 50 } });
  await owner.request(operations.AgentSetPublicAccessDocument, { id, public: isPublic, visitors: { allowedOrigins } });
  return { agentId: id, url: `${server.url}/chat/${id}` };
}

/** The test fails if the page throws, or if its content policy has to block something. */
async function visit(t: TestContext, url: string, options: BrowserContextOptions = {}) {
  const context = await browser.newContext({ viewport: { width: 960, height: 720 }, locale: 'en-GB', ...options });
  const page = await context.newPage();
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

async function say(page: Pick<Page, 'locator'>, text: string) {
  await page.locator('.composer textarea').fill(text);
  await page.locator('.composer textarea').press('Enter');
}

const messages = (page: Page) => page.getByRole('log').locator('.body').allInnerTexts();
const shows = (page: Pick<Page, 'getByRole'>, text: string) => page.getByRole('log').getByText(text).first().waitFor();
const button = (page: Pick<Page, 'getByRole'>, name: string) => page.getByRole('button', { name, exact: true });

async function checkView(page: Page, name: string) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate<axe.AxeResults>('axe.run({ preload: false })');
  const folder = process.env.AMBIT_TEST_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`) });
  assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes.map(({ html }) => html).join(' ')}`), []);
  assert.ok(await page.locator('main').evaluate((main) => main.scrollWidth <= main.clientWidth), 'it scrolls sideways');
}

test('it answers with steps and sources, passes axe, and keeps all that through a reload', PATIENT, async (t) => {
  const { url } = await publish();
  const views = { desktop: { viewport: { width: 820, height: 620 }, deviceScaleFactor: 1.5 }, phone: PHONE, dark: { ...PHONE, colorScheme: 'dark' as const } };
  for (const [name, options] of Object.entries(views)) {
    const page = await visit(t, url, options);
    await page.getByRole('heading', { name: 'Gateway support' }).waitFor();
    await page.getByText('Answers come from an AI').waitFor();
    await checkView(page, `${name}-welcome`);
    await button(page, QUESTION).click();
    for (const text of ['Searching documents', 'Next working day', 'handbook.md']) await shows(page, text);
    assert.equal(await page.getByRole('status').filter({ hasText: 'Assistant: A gateway is covered' }).count(), 1);
    assert.equal(await page.locator('.person .body').evaluate((body) => getComputedStyle(body).backgroundColor), 'rgb(15, 118, 110)');
    await checkView(page, name);

    await button(page, 'Helpful').click();
    await page.getByRole('button', { name: 'Helpful', pressed: true }).waitFor();
    await page.getByRole('textbox').fill('Half a thought');
    const earlier = await messages(page);
    await page.reload();
    await page.getByRole('button', { name: 'Helpful', exact: true, pressed: true }).waitFor();
    assert.deepEqual(await messages(page), earlier);
    assert.equal(await page.getByRole('textbox').inputValue(), 'Half a thought');
    assert.equal(await page.getByRole('status').filter({ hasText: 'covered' }).count(), 0, 'it was announced again');
  }
});

test('it streams a reply, which the keyboard alone can ask for and stop', PATIENT, async (t) => {
  const page = await visit(t, (await publish()).url);
  t.after(hold());
  await page.locator('textarea:focus').waitFor();
  await page.keyboard.type('Answer');
  await page.keyboard.press('Shift+Enter');
  await page.keyboard.type('slowly');
  await page.keyboard.press('Enter');
  await shows(page, 'The first half');
  await page.reload();
  await shows(page, 'The first half');
  assert.equal((await messages(page))[0], 'Answer\nslowly');
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  await shows(page, 'The reply was stopped.');
  await page.locator('textarea:focus').waitFor();

  await button(page, 'New conversation').click();
  await say(page, 'Hello');
  await shows(page, 'Noted.');
  assert.deepEqual(await messages(page), ['Hello', 'Noted.']);
});

test('it survives a restart in the middle of a reply, and delivers what was sent meanwhile', PATIENT, async (t) => {
  const page = await visit(t, (await publish()).url);
  const release = hold();
  await say(page, 'Answer slowly');
  await shows(page, 'The first half');
  await server.restart(async () => {
    await page.getByText('Reconnecting…').waitFor();
    await say(page, 'Are you there?');
    release();
  });
  await shows(page, 'Noted.');
  assert.deepEqual(await messages(page), ['Answer slowly', 'The first half, and the second half.', 'Are you there?', 'Noted.']);
  assert.equal(await page.locator('.pending .message').count(), 0);
  assert.equal(await page.getByText('Reconnecting…').count(), 0);
});

test('it shows HTML as text, and an attached image as an image', PATIENT, async (t) => {
  const page = await visit(t, (await publish({ patch: { chatTitle: '<b>Help</b>', welcomeMessage: HOSTILE } })).url);
  await say(page, HOSTILE);
  await button(page, 'Helpful').waitFor();
  const [asked, answered] = await messages(page);
  assert.equal(asked, HOSTILE);
  assert.ok(answered.includes(HOSTILE), answered);
  assert.equal(await page.locator('img, b').count(), 0);
  assert.equal(await page.title(), '<b>Help</b>');

  await page.locator('input[type=file]').setInputFiles([
    { name: 'label.png', mimeType: 'image/png', buffer: PIXEL },
    { name: 'wrong.txt', mimeType: 'text/plain', buffer: Buffer.from('Wrong') },
  ]);
  await button(page, 'Remove wrong.txt').click();
  await say(page, 'Here is the label');
  await shows(page, 'Noted.');
  await page.reload();
  await page.getByRole('log').getByRole('img', { name: 'label.png' }).waitFor();
  assert.equal(await page.getByText('wrong.txt').count(), 0);
});

test('it speaks the version’s language, or else the browser’s', PATIENT, async (t) => {
  const patch = { chatLanguage: 'ar-EG', chatTitle: 'الدعم', welcomeMessage: 'مرحبًا! كيف أساعدك؟', brandColor: '#ffd400' };
  const arabic = await visit(t, (await publish({ patch })).url, PHONE);
  await say(arabic, QUESTION);
  await shows(arabic, 'المصادر');
  assert.equal(await arabic.locator('html[lang=ar][dir=rtl]').count(), 1);
  await checkView(arabic, 'arabic');
  await button(await visit(t, (await publish()).url, { locale: 'de-AT' }), 'Senden').waitFor();
});

test('a private agent opens by a preview link until that is revoked, or by a conversation token', PATIENT, async (t) => {
  const { agentId, url } = await publish({ isPublic: false });
  const stranger = await visit(t, url);
  await stranger.getByText('This chat is not available.').waitFor();
  await checkView(stranger, 'unavailable');

  const { secret, previewLink } = await call<{ secret: string; previewLink: { id: string } }>(
    server,
    `mutation ($agentId: ID!, $expiresAt: DateTime!) {
      previewLinkCreate(agentId: $agentId, label: "Review", expiresAt: $expiresAt) { secret previewLink { id } userErrors { message } }
    }`,
    { agentId, expiresAt: new Date(Date.now() + 3_600_000) },
  );
  const page = await visit(t, `${url}#token=${secret}`);
  await say(page, 'Hello');
  await shows(page, 'Noted.');
  assert.equal(page.url(), url, 'the secret is still in the address bar');
  await page.reload();
  await shows(page, 'Noted.');
  await call(server, 'mutation ($id: ID!) { previewLinkRevoke(id: $id) { userErrors { message } } }', previewLink);
  await page.getByRole('alert').getByText('This conversation has ended.').waitFor();

  const chat = await Chat.start(owner, { agentId, message: 'Begun elsewhere' });
  chat.close();
  const joined = await visit(t, `${url}#token=${chat.session.token}`);
  await shows(joined, 'Begun elsewhere');
  assert.equal(await button(joined, 'New conversation').count(), 0);
});

test('the embed opens the chat, and raises each action once', PATIENT, async (t) => {
  let html = '';
  const site = await listen((_, response) => {
    const policy = `default-src 'self' ${server.url}`;
    response.writeHead(200, { 'content-type': 'text/html', 'content-security-policy': policy }).end(html);
  });
  t.after(site.stop);
  const { agentId } = await publish({ allowedOrigins: [site.url] });
  html = `<!doctype html><html lang="en"><title>Shop</title><main><h1>Shop</h1></main>
    <script src="${server.url}/chat/embed.js" data-agent="${agentId}" data-context='{"page": "orders"}' async></script>`;

  const page = await visit(t, site.url);
  await page.addInitScript('window.actions = []; addEventListener("ambit:action", ({ detail }) => actions.push(detail))');
  await page.reload();
  const actions = () => page.evaluate<{ action: string; arguments: unknown; conversationId: string }[]>('actions');
  const chat = page.frameLocator('iframe');
  await button(page, 'Gateway support').click();
  await chat.locator('textarea:focus').waitFor();
  await say(chat, 'Where is my order?');
  await shows(chat, 'It is on your screen.');
  const [raised, ...others] = await actions();
  assert.deepEqual([raised.action, raised.arguments, others], ['open_order', { number: 'A-17' }, []]);
  const started = await call(server, 'query ($id: ID!) { conversation(id: $id) { hostContext } }', { id: raised.conversationId });
  assert.deepEqual(started, { hostContext: { page: 'orders' } });
  await checkView(page, 'embed');

  await page.reload();
  await shows(chat, 'It is on your screen.');
  await page.evaluate('postMessage({ type: "ambit:action", action: "not_from_the_chat" }, "*")');
  await chat.getByRole('textbox').press('Escape');
  await page.locator('button[aria-expanded=false]:focus').waitFor();
  assert.deepEqual(await actions(), []);
});

type Unplaced<Event> = Event extends unknown ? Omit<Event, 'cursor' | 'runId'> : never;

/**
 * Serves the built page with no content policy, and gives it whatever events a test chooses. So the page's own
 * guards are tested, with input that the server would have cleaned.
 */
async function startStage(t: TestContext, allowedOrigins: string[] = []) {
  const state = { handover: null as string | null, files: [] as FileInfoFragment[] };
  const requests: { name: string; variables: Record<string, unknown> }[] = [];
  const streams: ServerResponse[] = [];
  const events: string[] = [];
  const chatWindow = { title: 'Gateway support', nickname: 'Assistant', suggestedPrompts: [], allowedOrigins, brandLogoUrl: '/files/c/chart' };
  const data = {
    agent: { chatWindow },
    conversation: state,
    conversationStart: { conversation: { id: 'c' }, token: 't', tokenExpiresAt: '2999-01-01T00:00:00Z' },
    messageSend: { run: { id: 'next' } },
    draftUpdate: {},
  };
  const { url, stop } = await listen(async (request, response) => {
    const [, folder, , asset] = request.url?.split('/') ?? [];
    if (folder === 'files') return void response.end(asset === 'chart' ? PIXEL : 'a,b\n');
    if (folder === 'chat') {
      response.setHeader('content-type', `text/${asset ? (asset.endsWith('.js') ? 'javascript' : 'css') : 'html'}`);
      return void response.end(await readFile(join(ROOT, 'web/chat', asset ? `dist/${asset}` : 'index.html')));
    }
    const { query, variables } = (await json(request)) as { query: string; variables: Record<string, unknown> };
    const name = /(?:query|mutation|subscription) (\w+)/.exec(query)?.[1] ?? '';
    requests.push({ name, variables });
    if (variables.text === 'Too fast') return void response.writeHead(429, { 'retry-after': '1' }).end();
    if (name !== 'ConversationEvents') return void response.end(JSON.stringify({ data }));
    streams.push(response.writeHead(200, { 'content-type': 'text/event-stream' }));
    response.write(`:\n\n${events.join('')}`);
  });
  t.after(stop);

  const emit = (event: Unplaced<ChatEventFragment>) => {
    const text = `event: next\ndata: ${JSON.stringify({ data: { event: { ...event, runId: 'run', cursor: `${events.length}` } } })}\n\n`;
    events.push(text);
    for (const stream of streams) stream.write(text);
  };
  const message = (author: 'AGENT' | 'TEAMMATE', text: string) =>
    emit({ __typename: 'MessageAdded', message: { id: `${events.length}`, author, text, attachments: [], createdAt: '' } });
  const end = () => emit({ __typename: 'RunEnded', run: { id: 'run', status: 'COMPLETED', sources: [], files: state.files } });
  const asked = (name: string) => eventually(name, () => requests.findLast((request) => request.name === name)?.variables);
  return { url: `${url}/chat/agent`, state, requests, emit, message, end, asked };
}

test('its Markdown makes no HTML, loads no image, and links only what the server checks', PATIENT, async (t) => {
  const stage = await startStage(t);
  const page = await visit(t, stage.url);
  const text = [
    HOSTILE,
    '<script>alert(1)</script>',
    '[a](javascript:alert(1)) [b](java&#115;cript:alert(1)) [c](//example.com) ![d](https://example.com/d.png)',
    'www.example.com/x someone@example.com [kept](https://example.com/?a=1&amp;b=2) R&amp;D &lt;i&gt; \\<u>',
    '3. *one*\n4. ~~two~~\n   - `a &amp; b`',
  ];
  stage.message('AGENT', text.join('\n\n'));
  await shows(page, 'R&D <i> <u>');
  const body = page.locator('.log .body');
  const tags = await body.locator('*').evaluateAll((all) => [...new Set(all.map(({ localName }) => localName))].sort());
  assert.deepEqual(tags, ['a', 'code', 'del', 'em', 'li', 'ol', 'p', 'ul']);
  assert.equal(await body.getByRole('link').getAttribute('href'), 'https://example.com/?a=1&b=2');
  assert.equal(await body.locator('ol[start="3"] code').innerText(), 'a &amp; b');
  await shows(page, HOSTILE);
});

test('it names steps for a visitor, and leaves out the agent’s bookkeeping', PATIENT, async (t) => {
  const stage = await startStage(t);
  const page = await visit(t, stage.url);
  for (const tool of ['lead_save', 'file_create', 'http_track_parcel', 'advisor_consult', 'reply_withhold']) {
    stage.emit({ __typename: 'ToolFinished', call: { id: tool, tool, arguments: null, outcome: 'OK' } });
  }
  stage.message('AGENT', 'Done.');
  await shows(page, 'Done.');
  assert.deepEqual(await page.locator('.steps li').allInnerTexts(), ['Preparing a file', 'Track parcel', 'Working']);
});

test('an action goes to a framing page only if its origin is allowed', PATIENT, async (t) => {
  let html = '';
  const serve = () => listen((_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end(html));
  const [allowed, other] = await Promise.all([serve(), serve()]);
  const stage = await startStage(t, [allowed.url]);
  html = `<script>heard = []; onmessage = ({ data }) => heard.push(data.action ?? data)</script><iframe src="${stage.url}"></iframe>`;
  stage.emit({ __typename: 'ActionRequested', action: 'open_order', arguments: {} });
  stage.message('AGENT', 'Done.');
  for (const [site, expected] of [[allowed, ['open_order', 'last']], [other, ['last']]] as const) {
    t.after(site.stop);
    const page = await visit(t, site.url);
    await shows(page.frameLocator('iframe'), 'Done.');
    await page.frames()[1].evaluate('parent.postMessage("last", "*")');
    await page.waitForFunction('heard.includes("last")');
    assert.deepEqual(await page.evaluate('heard'), expected);
  }
});

test('it offers files, saves a draft before the next message, and takes a secret', PATIENT, async (t) => {
  const stage = await startStage(t);
  const page = await visit(t, stage.url, PHONE);
  const draft: FileInfoFragment = { id: 'd', name: 'Reply.md', size: 6, kind: 'DRAFT', downloadPath: '/files/c/d', draftText: 'Hello,' };
  stage.state.files.push(
    { id: 'c', name: 'chart.png', size: 70, kind: 'GENERATED', downloadPath: '/files/c/chart' },
    { id: 'o', name: 'orders.csv', size: 48_200, kind: 'GENERATED', downloadPath: '/files/c/orders' },
    draft,
  );
  for (const file of stage.state.files) stage.emit({ __typename: 'FileAdded', file });
  stage.emit({ __typename: 'SecretRequested', name: 'PORTAL_KEY', description: 'The key of your portal.' });
  await page.getByRole('img', { name: 'chart.png' }).waitFor();
  const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Download orders.csv').click()]);
  assert.deepEqual([download.suggestedFilename(), await readFile(await download.path(), 'utf8')], ['orders.csv', 'a,b\n']);

  draft.draftText = 'Hello again,';
  stage.end();
  const editor = page.getByLabel('Draft: Reply.md');
  await eventually('the agent’s change', async () => (await editor.inputValue()) === 'Hello again,' || undefined);
  await checkView(page, 'files');
  await editor.fill('Dear customer,');
  await say(page, 'Send it');
  await stage.asked('MessageSend');
  const writes = stage.requests.filter(({ name }) => ['DraftUpdate', 'MessageSend'].includes(name));
  assert.deepEqual(writes.map(({ variables }) => variables.text), ['Dear customer,', 'Send it']);

  await page.getByLabel('PORTAL_KEY').fill('s3cret-value');
  await page.keyboard.press('Enter');
  assert.deepEqual(await stage.asked('SecretProvide'), { conversationId: 'c', name: 'PORTAL_KEY', value: 's3cret-value' });
  await shows(page, 'PORTAL_KEY was provided.');
  assert.doesNotMatch(await page.evaluate<string>('JSON.stringify(sessionStorage) + document.body.outerHTML'), /s3cret/);
  await page.reload();
  await shows(page, 'PORTAL_KEY was provided.');
});

test('it shows a handover and a teammate, takes a comment, and gives back a refused message', PATIENT, async (t) => {
  const stage = await startStage(t);
  const page = await visit(t, stage.url, PHONE);
  stage.state.handover = 'WAITING';
  stage.message('AGENT', 'I have asked the team.');
  stage.end();
  const waiting = page.getByRole('main').getByText('A team member will reply here.');
  await waiting.waitFor();
  await page.locator('header img.logo').waitFor();
  stage.state.handover = 'ANSWERED';
  stage.message('TEAMMATE', 'I can help with that.');
  await shows(page, 'Team member');
  await waiting.waitFor({ state: 'hidden' });

  await button(page, 'Not helpful').click();
  await page.getByLabel('What could be better?').fill('Too short');
  await say(page, 'Too fast');
  await page.getByRole('alert').getByText('Too many messages').waitFor();
  assert.equal(await page.getByLabel('Message', { exact: true }).inputValue(), 'Too fast');
  await checkView(page, 'teammate');
  await page.getByLabel('What could be better?').press('Enter');
  await page.getByText('Thank you for your feedback.').waitFor({ state: 'attached' });
  assert.deepEqual(await stage.asked('ReplyRate'), { runId: 'run', rating: 'DOWN', comment: 'Too short' });
});
