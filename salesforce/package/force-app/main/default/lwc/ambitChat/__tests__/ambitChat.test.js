import { MessageContext, publish } from 'lightning/messageService';
import { CurrentPageReference } from 'lightning/navigation';
import { notifyRecordUpdateAvailable } from 'lightning/uiRecordApi';
import approvals from '@salesforce/apex/AmbitChatController.approvals';
import decide from '@salesforce/apex/AmbitChatController.decide';
import renew from '@salesforce/apex/AmbitChatController.renew';
import start from '@salesforce/apex/AmbitChatController.start';
import AmbitChat from 'c/ambitChat';
import { all, APPROVAL, click, control, fakeServer, fill, mount, settle, textOf, unmount } from 'test/support';

jest.mock('@salesforce/apex/AmbitChatController.approvals', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitChatController.decide', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitChatController.renew', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitChatController.start', () => ({ default: jest.fn() }), { virtual: true });

const MINUTE = 60000;
const at = (second) => new Date(second * 1000).toISOString();
const grant = (token) => ({ token, tokenExpiresAt: new Date(Date.now() + 15 * MINUTE).toISOString() });
const message = (author, text, second = 1) => ({ id: text, author, text, attachments: [], createdAt: at(second) });
const run = (fields) => ({
  id: 'run',
  status: 'RUNNING',
  createdAt: at(0),
  toolCalls: [],
  pendingApprovals: [],
  ...fields,
});
const ended = (fields) => run({ status: 'COMPLETED', endedAt: at(2), ...fields });
const file = (name, kind, fields) => ({
  id: name,
  name,
  kind,
  size: 9,
  downloadPath: `/files/${name}`,
  createdAt: at(1),
  ...fields,
});
const ACTION = { __typename: 'ActionRequested', runId: 'run', action: 'open_tab', arguments: { tab: 'Details' } };
const ACTION_CALL = { id: 'call', tool: 'action_open_tab', outcome: 'OK' };
const WINDOW = {
  title: 'Help',
  nickname: 'Helper',
  welcomeMessage: 'Welcome',
  suggestedPrompts: ['Summarise'],
  allowAttachments: true,
};

let server;
let raised;

async function open(properties = { recordId: 'case' }) {
  const chat = await mount(AmbitChat, { agentId: 'agent', ...properties });
  chat.addEventListener('agentaction', ({ detail }) => raised.push(detail));
  return chat;
}

async function openStreaming() {
  const chat = await open();
  server.accept();
  return chat;
}

beforeEach(() => {
  server = fakeServer();
  raised = [];
  start.mockImplementation(async ({ recordId }) =>
    JSON.stringify({ conversation: { id: `about-${recordId}`, agent: { chatWindow: WINDOW } }, ...grant('first') }),
  );
  renew.mockImplementation(async () => JSON.stringify(grant('second')));
  URL.createObjectURL = jest.fn(() => 'blob:preview');
  URL.revokeObjectURL = jest.fn();
});
afterEach(unmount);

describe('opening', () => {
  it('starts one conversation about the record, and welcomes', async () => {
    const chat = await open({ recordId: 'case', groupKeyField: 'AccountId' });
    expect(start.mock.calls).toEqual([
      [{ agentId: 'agent', recordId: 'case', groupKeyField: 'AccountId', fresh: false }],
    ]);
    expect(textOf(chat)).toContain('Welcome');
    expect(chat.conversationId).toBe('about-case');
  });

  it('shows a refusal, and tries again', async () => {
    start.mockRejectedValueOnce({ body: { message: 'You cannot read it.' } });
    const chat = await open();
    expect(textOf(chat)).toContain('You cannot read it.');
    expect(control(chat, 'Send').disabled).toBe(true);
    await click(chat, 'Try again');
    expect(control(chat, 'Send').disabled).toBe(false);
  });

  it('moves with the page in a utility bar, and keeps nothing of the last record', async () => {
    server.messages = [message('AGENT', 'About the first')];
    const chat = await open({});
    server.messages = [];
    CurrentPageReference.emit({ type: 'standard__recordPage', attributes: { recordId: 'other' } });
    await settle();
    expect(server.sockets[0].closed).toBe(true);
    expect(chat.conversationId).toBe('about-other');
    expect(textOf(chat)).not.toContain('About the first');
  });

  it('ignores a slow start for a record that was left', async () => {
    let finish;
    start.mockReturnValueOnce(
      new Promise((resolve) => {
        finish = resolve;
      }),
    );
    const chat = await open();
    chat.recordId = 'other';
    await settle();
    finish(JSON.stringify({ conversation: { id: 'stale', agent: {} }, ...grant('stale') }));
    await settle();
    expect(chat.conversationId).toBe('about-other');
    expect(server.sockets).toHaveLength(1);
  });

  it('stops everything when it is removed', async () => {
    await openStreaming();
    unmount();
    await settle(60 * MINUTE);
    expect(server.requests).toHaveLength(1);
    expect(renew).not.toHaveBeenCalled();
  });
});

describe('streaming', () => {
  it('shows steps and text, drops a void attempt, and ends with the whole message', async () => {
    const chat = await openStreaming();
    await server.emit('ToolFinished', { call: { id: 'call', tool: 'salesforce_query', outcome: 'OK' } });
    await server.emit('TextDelta', { text: 'Void' });
    await server.emit('TextReset');
    await server.emit('TextDelta', { text: 'It is ' });
    await server.emit('TextDelta', { text: 'open' });
    expect(textOf(chat)).toContain('|It is open|Read records: done');
    await server.emit('MessageAdded', { message: message('AGENT', 'It is open.') });
    await server.emit('RunEnded', { run: ended() });
    expect(textOf(chat).match(/It is open/g)).toHaveLength(1);
    expect(chat.lastReply).toBe('It is open.');
    expect(notifyRecordUpdateAvailable).not.toHaveBeenCalled();
  });

  it('resumes after its last cursor, with a new token if the last was refused', async () => {
    const chat = await openStreaming();
    await server.emit('TextDelta', { text: 'Half' });
    server.sockets[0].onclose({ code: 4403 });
    await settle(1000);
    server.accept();
    await server.emit('TextDelta', { text: ' and half' });
    expect(server.sockets[1].frames).toMatchObject([
      { payload: { token: 'second' } },
      { payload: { variables: { after: 'c1' } } },
    ]);
    expect(textOf(chat)).toContain('Half and half');
  });

  it('replaces a socket that has gone silent', async () => {
    await openStreaming();
    await settle(31000);
    expect(server.sockets[0].frames.at(-1)).toEqual({ type: 'ping' });
    expect(server.sockets).toHaveLength(2);
  });

  it('raises new actions to the parent, the page and the flow, and no old ones', async () => {
    server.runs = [ended({ id: 'old' })];
    const chat = await openStreaming();
    MessageContext.emit({});
    await server.emit('ActionRequested', { ...ACTION, runId: 'older-than-the-snapshot' });
    await server.emit('ActionRequested', { ...ACTION, runId: 'old' });
    await server.emit('ActionRequested', ACTION);
    expect(raised).toEqual([{ action: 'open_tab', arguments: { tab: 'Details' }, recordId: 'case' }]);
    expect(publish).toHaveBeenCalledTimes(1);
    expect(chat.lastActionArguments).toBe('{"tab":"Details"}');
  });

  it('raises an action once when polling overtakes a dropped socket', async () => {
    await openStreaming();
    await server.emit('ActionRequested', ACTION);
    server.sockets[0].onclose({ code: 1006 });
    const second = { ...ACTION, action: 'close_tab' };
    Object.assign(server, { runs: [ended({ toolCalls: [ACTION_CALL] })], replay: [ACTION, second] });
    await settle(2000);
    server.accept();
    await server.emit('ActionRequested', second);
    expect(raised.map(({ action }) => action)).toEqual(['open_tab', 'close_tab']);
  });
});

describe('without a socket', () => {
  beforeEach(() => {
    global.WebSocket = jest.fn(() => {
      throw new Error('Refused by the content security policy');
    });
  });

  it('polls for the reply and its actions', async () => {
    const chat = await open();
    server.answers.Send = [{ run: run() }];
    await click(chat, 'Summarise');
    Object.assign(server, {
      runs: [ended({ toolCalls: [ACTION_CALL] })],
      messages: [message('AGENT', 'Polled')],
      replay: [ACTION],
    });
    await settle(MINUTE);
    expect(textOf(chat)).toContain('Polled');
    expect(raised).toHaveLength(1);
  });

  it('renews its token before it expires, and after a 401', async () => {
    await open();
    await settle(11 * MINUTE);
    expect(server.requests.at(-1).authorization).toBe('Bearer second');
    server.answers.Snapshot = [401];
    await settle(MINUTE);
    expect(renew).toHaveBeenCalledTimes(2);
  });

  it('shows an outage until it ends', async () => {
    const chat = await open();
    server.answers.Snapshot = [new TypeError('Failed to fetch')];
    await settle(10000);
    expect(textOf(chat)).toContain('could not be reached');
    await settle(10000);
    expect(textOf(chat)).not.toContain('could not be reached');
  });
});

describe('what the person does', () => {
  it('keeps a message that failed, and sends it again under the same key', async () => {
    const chat = await openStreaming();
    server.answers.Send = [429, { run: run() }];
    await fill(chat, 'Message', 'Hello');
    await click(chat, 'Send');
    expect(textOf(chat)).toContain('429');
    await click(chat, 'Send');
    const [first, second] = server.sent('Send');
    expect(second.variables).toEqual(first.variables);
    expect(control(chat, 'Message').value).toBe('');
    await click(chat, 'Stop');
    expect(server.sent('Cancel')[0].variables).toEqual({ runId: 'run' });
  });

  it('confirms a change through Apex, and the record refreshes', async () => {
    approvals.mockResolvedValue(JSON.stringify({ pendingApprovals: [APPROVAL] }));
    const chat = await openStreaming();
    server.runs = [run({ status: 'WAITING', pendingApprovals: [{ id: 'approval' }] })];
    await server.emit('ApprovalRequested');
    expect(textOf(chat)).toContain('Priority|(empty)|High');
    server.runs = [run()];
    await click(chat, 'Approve');
    expect(decide).toHaveBeenCalledWith({ approvalId: 'approval', approve: true, reason: '' });
    expect(control(chat, 'Approve')).toBeUndefined();
    await server.emit('ToolFinished', { call: { id: 'call', tool: 'salesforce_update', outcome: 'OK' } });
    expect(notifyRecordUpdateAvailable.mock.calls).toEqual([[[{ recordId: 'case' }]]]);
  });

  it('uploads attachments', async () => {
    const chat = await openStreaming();
    server.answers.Send = [{ run: run() }];
    const input = control(chat, 'Attach files');
    Object.defineProperty(input, 'files', { value: [new File(['bytes'], 'photo.png')] });
    input.dispatchEvent(new CustomEvent('change'));
    await click(chat, 'Summarise');
    expect(server.sent('Send')[0].body.get('0').name).toBe('photo.png');
  });

  it('sees images, and only downloads an SVG', async () => {
    const download = jest.spyOn(HTMLAnchorElement.prototype, 'click').mockImplementation(() => {});
    server.files = [file('photo.PNG', 'ATTACHMENT')];
    const chat = await openStreaming();
    await server.emit('FileAdded', { file: file('chart.svg', 'GENERATED') });
    await click(chat, 'chart.svg (1 KB)');
    expect(all(chat, 'img').map(({ alt }) => alt)).toEqual(['photo.PNG']);
    expect(URL.createObjectURL.mock.calls.map(([{ type }]) => type)).toEqual(['image/png', 'application/octet-stream']);
    expect(download.mock.contexts[0].download).toBe('chart.svg');
    unmount();
    expect(URL.revokeObjectURL).toHaveBeenCalledTimes(2);
  });

  it('edits a draft', async () => {
    server.files = [file('reply.md', 'DRAFT', { draftText: 'Dear' })];
    const chat = await openStreaming();
    server.answers.SaveDraft = [{ file: { ...server.files[0], draftText: 'Hello' } }];
    await fill(chat, 'reply.md', 'Hello');
    await click(chat, 'Save draft');
    expect(server.sent('SaveDraft')[0].variables).toEqual({ id: 'reply.md', text: 'Hello' });
    expect(control(chat, 'reply.md').value).toBe('Hello');
    expect(control(chat, 'Save draft').disabled).toBe(true);
  });

  it('provides a secret that was asked for before the page opened', async () => {
    server.runs = [ended({ toolCalls: [ACTION_CALL] })];
    server.replay = [
      ACTION,
      { __typename: 'SecretRequested', runId: 'run', name: 'API_KEY', description: 'For the carrier' },
    ];
    const chat = await openStreaming();
    server.answers.ProvideSecret = [{ run: run({ id: 'next', createdAt: at(3) }) }];
    expect(control(chat, 'API_KEY').type).toBe('password');
    expect(chat.lastAction).toBeUndefined();
    await fill(chat, 'API_KEY', 'swordfish');
    await click(chat, 'Provide');
    expect(server.sent('ProvideSecret')[0].variables).toMatchObject({ name: 'API_KEY', value: 'swordfish' });
    expect(control(chat, 'API_KEY')).toBeUndefined();
  });

  it('rates a reply, comments, and takes it back', async () => {
    Object.assign(server, { runs: [ended()], messages: [message('AGENT', 'Wrong')] });
    const chat = await openStreaming();
    server.answers.Rate = ['DOWN', 'DOWN', null].map((rating) => ({ run: ended({ rating }) }));
    await click(chat, 'Poor reply');
    await fill(chat, 'What was wrong? (optional)', 'Old data');
    await click(chat, 'Send comment');
    await click(chat, 'Poor reply');
    expect(server.sent('Rate').map(({ variables: { rating, comment } }) => [rating, comment])).toEqual([
      ['DOWN', undefined],
      ['DOWN', 'Old data'],
      [null, undefined],
    ]);
  });

  it("reads a teammate's reply, which has no rating", async () => {
    Object.assign(server, { runs: [ended()], handover: 'WAITING' });
    const chat = await openStreaming();
    expect(textOf(chat)).toContain('Waiting for a teammate.');
    Object.assign(server, { messages: [message('TEAMMATE', 'I will look.')], handover: 'ANSWERED' });
    await server.emit('MessageAdded', { message: server.messages[0] });
    expect(textOf(chat)).toContain('Teammate|I will look.');
    expect(control(chat, 'Good reply')).toBeUndefined();
  });
});
