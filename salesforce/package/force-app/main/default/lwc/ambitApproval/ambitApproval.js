import { api, LightningElement } from 'lwc';
import decide from '@salesforce/apex/AmbitChatController.decide';
import { messageOf } from 'c/ambitErrors';

const VERBS = { CREATE: 'Create', UPDATE: 'Update', DELETE: 'Delete' };

function show(value) {
  if (value === null || value === undefined) return '(empty)';
  return typeof value === 'object' ? JSON.stringify(value) : String(value);
}

/** A proposed change, field by field. It is decided through Apex, as the user, and then raises `decided`. */
export default class AmbitApproval extends LightningElement {
  @api approval;
  reason = '';
  busy = false;
  error;

  get changes() {
    return (this.approval.changes ?? []).map(({ verb, object, recordId, before, after }, key) => ({
      key,
      title: [VERBS[verb], object, recordId].filter(Boolean).join(' '),
      fields: Object.keys({ ...before, ...after }).map((name) => ({
        name,
        before: show(before?.[name]),
        after: show(after?.[name]),
      })),
    }));
  }

  /** For a call that is no record change, such as a Flow's. */
  get call() {
    const { tool, arguments: input } = this.approval.call;
    return this.changes.length ? undefined : `${tool} ${JSON.stringify(input, null, 2)}`;
  }

  handleReason(event) {
    this.reason = event.target.value;
  }

  handleApprove() {
    this.submit(true);
  }

  handleReject() {
    this.submit(false);
  }

  async submit(approve) {
    const approvalId = this.approval.id;
    this.busy = true;
    this.error = undefined;
    try {
      await decide({ approvalId, approve, reason: this.reason });
      this.dispatchEvent(new CustomEvent('decided', { detail: { approvalId } }));
    } catch (error) {
      this.error = messageOf(error);
      this.busy = false;
    }
  }
}
