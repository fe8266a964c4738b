import { api, LightningElement } from 'lwc';
import { messageOf } from 'c/ambitErrors';

/** No SVG: opened from a blob address, it would run its scripts as this page. */
const IMAGES = new Map([
  ['png', 'image/png'],
  ['jpg', 'image/jpeg'],
  ['jpeg', 'image/jpeg'],
  ['gif', 'image/gif'],
  ['webp', 'image/webp'],
]);

/** An attachment, a generated file or a draft. */
export default class AmbitFile extends LightningElement {
  @api file;
  /** `(file) => Promise<Blob>` */
  @api read;
  /** `(id, text) => Promise<void>` */
  @api save;
  preview;
  edited;
  error;
  addresses = [];

  connectedCallback() {
    const type = IMAGES.get(this.file.name.split('.').pop().toLowerCase());
    if (type) this.attempt(async () => (this.preview = await this.address(type)));
  }

  disconnectedCallback() {
    for (const address of this.addresses.splice(0)) URL.revokeObjectURL(address);
  }

  get isDraft() {
    return this.file.kind === 'DRAFT';
  }

  get draft() {
    return this.edited ?? this.file.draftText;
  }

  get saved() {
    return this.draft === this.file.draftText;
  }

  get label() {
    return `${this.file.name} (${Math.max(1, Math.round(this.file.size / 1024))} KB)`;
  }

  handleEdit(event) {
    this.edited = event.target.value;
  }

  handleSave() {
    const text = this.draft;
    this.attempt(async () => {
      await this.save(this.file.id, text);
      if (this.edited === text) this.edited = undefined;
    });
  }

  handleDownload() {
    this.attempt(async () => {
      const anchor = document.createElement('a');
      anchor.href = await this.address('application/octet-stream');
      anchor.download = this.file.name;
      anchor.click();
    });
  }

  async address(type) {
    const address = URL.createObjectURL(new Blob([await this.read(this.file)], { type }));
    this.addresses.push(address);
    return address;
  }

  async attempt(work) {
    this.error = undefined;
    try {
      await work();
    } catch (error) {
      this.error = messageOf(error);
    }
  }
}
