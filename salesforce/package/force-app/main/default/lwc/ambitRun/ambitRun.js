import { api, LightningElement } from 'lwc';

const STEPS = new Map([
  ['salesforce_query', 'Read records'],
  ['salesforce_search', 'Search records'],
  ['salesforce_describe', 'Look up fields'],
  ['salesforce_create', 'Create records'],
  ['salesforce_update', 'Update records'],
  ['salesforce_upsert', 'Update or create records'],
  ['salesforce_delete', 'Delete records'],
  ['knowledge_search', 'Search the knowledge base'],
  ['memory_save', 'Save a note'],
  ['memory_search', 'Search memory'],
  ['image_read', 'Look at an image'],
  ['code_run', 'Run code'],
  ['knowledge_read', 'Read a document'],
  ['web_search', 'Search the web'],
  ['web_read', 'Read a web page'],
  ['file_create', 'Make a file'],
  ['draft_create', 'Write a draft'],
  ['draft_read', 'Read a draft'],
  ['advisor_consult', 'Ask another agent'],
  ['task_hand_over', 'Hand over to the team'],
]);
const OUTCOMES = {
  OK: 'done',
  REFUSED: 'refused',
  FAILED: 'failed',
  SIMULATED: 'simulated',
  CANCELLED: 'cancelled',
  UNKNOWN: 'outcome unknown',
};
const STATUSES = { QUEUED: 'Working…', RUNNING: 'Working…', WAITING: 'Waiting for approval.', CANCELLED: 'Stopped.' };

/** What goes with a reply: its steps, sources, status and rating. Raises `rate`. */
export default class AmbitRun extends LightningElement {
  @api run;
  @api rateable;
  commenting = false;
  comment = '';

  get steps() {
    return this.run.toolCalls.map(({ id, tool, outcome }) => ({
      id,
      text: `${STEPS.get(tool) ?? tool.replace(/_/g, ' ')}: ${OUTCOMES[outcome] ?? 'started'}`,
    }));
  }

  get hasSteps() {
    return this.run.toolCalls.length > 0;
  }

  get active() {
    return !this.run.endedAt;
  }

  get status() {
    return STATUSES[this.run.status];
  }

  get sources() {
    const names = (this.run.sources ?? []).map(({ fileName, page }) => (page ? `${fileName}, page ${page}` : fileName));
    return [...new Set(names)].join('; ');
  }

  get isUp() {
    return this.run.rating === 'UP';
  }

  get isDown() {
    return this.run.rating === 'DOWN';
  }

  handleUp() {
    this.rate(this.isUp ? null : 'UP');
  }

  handleDown() {
    const rating = this.isDown ? null : 'DOWN';
    this.rate(rating);
    this.commenting = rating !== null;
  }

  handleComment(event) {
    this.comment = event.target.value;
  }

  handleSendComment() {
    this.rate('DOWN', this.comment);
  }

  rate(rating, comment) {
    this.commenting = false;
    this.dispatchEvent(new CustomEvent('rate', { detail: { runId: this.run.id, rating, comment } }));
  }
}
