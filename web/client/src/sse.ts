/** The events of a `text/event-stream` body. `onBytes` hears of every chunk, comments included. */
export async function* serverSentEvents(body: ReadableStream<Uint8Array>, onBytes: () => void) {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  let rest = '';
  let event = '';
  let data: string[] = [];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    onBytes();
    const lines = (rest + decoder.decode(chunk.value, { stream: true })).split(/\r?\n/);
    rest = lines.pop() ?? '';
    for (const line of lines) {
      if (line.startsWith('event:')) event = line.slice('event:'.length).trim();
      if (line.startsWith('data:')) data.push(line.slice('data:'.length));
      if (line !== '') continue;
      if (event || data.length > 0) yield { event, data: data.join('\n') };
      event = '';
      data = [];
    }
  }
}
