import { api, LightningElement } from 'lwc';
import { render } from './render';

export default class AmbitMarkdown extends LightningElement {
  source = '';

  @api
  get text() {
    return this.source;
  }
  set text(value) {
    this.source = value ?? '';
    this.draw();
  }

  renderedCallback() {
    this.draw();
  }

  draw() {
    const body = this.template.querySelector('.body');
    if (!body) return;
    body.textContent = '';
    for (const node of render(this.source)) body.appendChild(node);
  }
}
