import { LightningElement } from 'lwc';
import loadConnections from '@salesforce/apex/AmbitAccessController.connections';
import signIn from '@salesforce/apex/AmbitAccessController.signIn';
import signOut from '@salesforce/apex/AmbitAccessController.signOut';
import { messageOf } from 'c/ambitErrors';

const STATUSES = { PENDING: 'Not connected', CONNECTED: 'Connected', LAPSED: 'Lapsed' };

export default class AmbitMyAccess extends LightningElement {
  loaded;
  /** The sign-in under way. It is offered as a link, since a window opened after a callout is blocked. */
  started = {};
  error;

  handleRefresh = () => this.update();

  connectedCallback() {
    window.addEventListener('focus', this.handleRefresh);
    this.update();
  }

  disconnectedCallback() {
    window.removeEventListener('focus', this.handleRefresh);
  }

  get connections() {
    return (this.loaded ?? []).map(({ accountId, label, flow, status }) => ({
      accountId,
      label,
      status: STATUSES[status],
      byAdmin: flow !== 'WEB_SERVER',
      connected: status === 'CONNECTED',
      url: this.started.accountId === accountId ? this.started.url : undefined,
    }));
  }

  get none() {
    return this.loaded?.length === 0;
  }

  handleSignIn(event) {
    const accountId = event.target.dataset.id;
    this.update(async () => (this.started = { accountId, url: await signIn({ accountId }) }));
  }

  handleSignOut(event) {
    const accountId = event.target.dataset.id;
    this.started = {};
    this.update(() => signOut({ accountId }));
  }

  async update(change) {
    this.error = undefined;
    try {
      await change?.();
      this.loaded = JSON.parse(await loadConnections());
    } catch (error) {
      this.error = messageOf(error);
    }
  }
}
