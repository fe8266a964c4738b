import { api, LightningElement, wire } from 'lwc';
import { FlowAttributeChangeEvent } from 'lightning/flowSupport';
import { MessageContext, publish } from 'lightning/messageService';
import { CurrentPageReference } from 'lightning/navigation';
import { RefreshEvent } from 'lightning/refresh';
import { notifyRecordUpdateAvailable } from 'lightning/uiRecordApi';
import loadApprovals from '@salesforce/apex/AmbitChatController.approvals';
import renew from '@salesforce/apex/AmbitChatController.renew';
import start from '@salesforce/apex/AmbitChatController.start';
import SERVER_URL from '@salesforce/label/c.Ambit_Server_Url';
import ACTIONS from '@salesforce/messageChannel/AmbitAction__c';
import { messageOf } from 'c/ambitErrors';
import { Session } from 'c/ambitSession';
import { EMPTY_VIEW, viewOf } from './view';

const MOST_ATTACHMENTS = 10;

export default class AmbitChat extends LightningElement {
  @api height = 480;

  inputs = {};
  outputs = {};
  chatWindow = { title: 'Chat' };
  view = EMPTY_VIEW;
  approvals = [];
  text = '';
  attachments = [];
  sending = false;
  opening = false;
  error;

  /** Replaced whenever the conversation is, so that a late answer can tell that it is late. */
  live = { opened: undefined, session: undefined, approvalIds: '', following: true };

  @wire(MessageContext) messageContext;

  /** The utility bar outlives the record page, and learns of a move only from this. */
  @wire(CurrentPageReference)
  followPage(page) {
    this.setInput('pageRecordId', page?.type === 'standard__recordPage' ? page.attributes.recordId : undefined);
  }

  @api
  get agentId() {
    return this.inputs.agentId;
  }
  set agentId(value) {
    this.setInput('agentId', value);
  }

  @api
  get recordId() {
    return this.inputs.recordId;
  }
  set recordId(value) {
    this.setInput('recordId', value);
  }

  @api
  get groupKeyField() {
    return this.inputs.groupKeyField;
  }
  set groupKeyField(value) {
    this.setInput('groupKeyField', value);
  }

  @api
  get conversationId() {
    return this.outputs.conversationId;
  }
  set conversationId(value) {
    this.outputs.conversationId = value;
  }

  @api
  get lastReply() {
    return this.outputs.lastReply;
  }
  set lastReply(value) {
    this.outputs.lastReply = value;
  }

  @api
  get lastAction() {
    return this.outputs.lastAction;
  }
  set lastAction(value) {
    this.outputs.lastAction = value;
  }

  @api
  get lastActionArguments() {
    return this.outputs.lastActionArguments;
  }
  set lastActionArguments(value) {
    this.outputs.lastActionArguments = value;
  }

  readFile = (file) => this.live.session.download(file);
  saveDraft = (id, text) => this.live.session.saveDraft(id, text);

  connectedCallback() {
    this.followInputs();
  }

  disconnectedCallback() {
    this.close();
  }

  renderedCallback() {
    if (this.live.following) this.refs.log.scrollTop = this.refs.log.scrollHeight;
  }

  get frameStyle() {
    return `height: ${Number(this.height) || 480}px`;
  }

  get prompts() {
    return this.view.ready && !this.view.entries.length ? [...new Set(this.chatWindow.suggestedPrompts)] : [];
  }

  get cannotSend() {
    return !this.view.ready || this.sending;
  }

  get problem() {
    return this.error ?? this.view.trouble;
  }

  get canRetry() {
    return Boolean(this.error && this.agentId) && !this.view.ready;
  }

  get attachmentNames() {
    return this.attachments.map(({ name }, index) => ({ name, index }));
  }

  setInput(name, value) {
    this.inputs[name] = value;
    this.followInputs();
  }

  /** Waits a moment, since the page sets the inputs one at a time. */
  async followInputs() {
    await Promise.resolve();
    const { agentId, recordId, pageRecordId, groupKeyField } = this.inputs;
    const subject = { agentId, recordId: recordId || pageRecordId, groupKeyField };
    if (this.isConnected && JSON.stringify(subject) !== JSON.stringify(this.live.opened))
      await this.open(subject, false);
  }

  close() {
    this.live.session?.close();
    this.live = { approvalIds: '', following: true };
    Object.assign(this, {
      view: EMPTY_VIEW,
      approvals: [],
      attachments: [],
      text: '',
      sending: false,
      opening: false,
      error: undefined,
    });
  }

  async open(subject, fresh) {
    this.close();
    const { live } = this;
    live.opened = subject;
    if (!subject.agentId) {
      this.error = 'Set an Agent Id in the properties of this component.';
      return;
    }
    this.opening = true;
    await this.attempt(async () => {
      const { conversation, ...grant } = JSON.parse(await start({ ...subject, fresh }));
      if (live !== this.live) return;
      const conversationId = conversation.id;
      this.chatWindow = conversation.agent.chatWindow ?? { title: 'Chat' };
      this.setOutputs({ conversationId, lastAction: undefined, lastActionArguments: undefined });
      live.session = new Session({
        url: SERVER_URL,
        conversationId,
        grant,
        renew: async () => JSON.parse(await renew({ conversationId })),
        onChange: () => this.show(),
        onAction: (action) => this.raise({ ...action, recordId: subject.recordId }),
        onWrite: () => this.refreshPage(subject.recordId),
      });
      await live.session.open();
    });
    if (live === this.live) this.opening = false;
  }

  show() {
    this.view = viewOf(this.live.session, this.chatWindow.nickname);
    this.setOutputs({ lastReply: this.view.lastReply });
    this.showApprovals();
  }

  async showApprovals() {
    const { live } = this;
    const waiting = live.session.activeRuns.find((run) => run.pendingApprovals.length);
    const ids = waiting?.pendingApprovals.map(({ id }) => id).join() ?? '';
    if (ids === live.approvalIds) return;
    live.approvalIds = ids;
    try {
      const run = waiting && JSON.parse(await loadApprovals({ runId: waiting.id }));
      if (live === this.live && ids === live.approvalIds) this.approvals = run?.pendingApprovals ?? [];
    } catch (error) {
      live.approvalIds = undefined;
      if (live === this.live) this.error = messageOf(error);
    }
  }

  /** To a parent, to the rest of the page, and to a screen flow. */
  raise(detail) {
    this.dispatchEvent(new CustomEvent('agentaction', { detail }));
    if (this.messageContext) publish(this.messageContext, ACTIONS, detail);
    this.setOutputs({ lastAction: detail.action, lastActionArguments: JSON.stringify(detail.arguments) });
  }

  refreshPage(recordId) {
    if (recordId) notifyRecordUpdateAvailable([{ recordId }]);
    this.dispatchEvent(new RefreshEvent());
  }

  setOutputs(values) {
    for (const [name, value] of Object.entries(values)) {
      if (this.outputs[name] === value) continue;
      this.outputs[name] = value;
      this.dispatchEvent(new FlowAttributeChangeEvent(name, value));
    }
  }

  async attempt(work) {
    const { live } = this;
    this.error = undefined;
    try {
      await work(live.session);
    } catch (error) {
      if (live === this.live) this.error = messageOf(error);
    }
  }

  async send(text) {
    if (this.cannotSend || !text.trim()) return;
    const { live } = this;
    live.following = true;
    this.sending = true;
    await this.attempt(async (session) => {
      await session.send(text, this.attachments);
      if (live !== this.live) return;
      if (this.text === text) this.text = '';
      this.attachments = [];
    });
    if (live === this.live) this.sending = false;
  }

  handleText(event) {
    this.text = event.target.value;
  }

  handleKey(event) {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.send(this.text);
  }

  handleSend() {
    this.send(this.text);
  }

  handlePrompt(event) {
    this.send(event.target.label);
  }

  handleAttach(event) {
    const files = [...this.attachments, ...Array.from(event.target.files)];
    this.error = files.length > MOST_ATTACHMENTS ? `A message takes at most ${MOST_ATTACHMENTS} files.` : undefined;
    this.attachments = files.slice(0, MOST_ATTACHMENTS);
  }

  handleDetach(event) {
    this.attachments = this.attachments.filter((_, index) => index !== Number(event.target.dataset.index));
  }

  handleSecret(event) {
    const { name } = event.target.dataset;
    const input = [...this.template.querySelectorAll('.secret')].find(({ dataset }) => dataset.name === name);
    const { value } = input;
    input.value = '';
    if (value) this.attempt((session) => session.provideSecret(name, value));
  }

  handleRate({ detail: { runId, rating, comment } }) {
    this.attempt((session) => session.rate(runId, rating, comment));
  }

  handleStop() {
    this.attempt((session) => session.cancel());
  }

  handleEarlier() {
    this.live.following = false;
    this.attempt((session) => session.loadEarlier());
  }

  handleDecided() {
    this.attempt((session) => session.refresh());
  }

  handleNew() {
    this.open(this.live.opened, true);
  }

  handleRetry() {
    this.open(this.live.opened, false);
  }

  handleScroll({ target: { scrollHeight, scrollTop, clientHeight } }) {
    this.live.following = scrollHeight - scrollTop - clientHeight < 40;
  }
}
