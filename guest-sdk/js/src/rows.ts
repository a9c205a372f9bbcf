// The bytes of rows. The engine is an interpreter, in which making a typed array costs more than reading many numbers.

const [ENCODER, DECODER] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];
const WORD = 2 ** 32;
/** Up to this length, ASCII is quicker to copy by hand. */
const SHORT = 12;

export class Reader {
  at = 0;
  readonly view: DataView;

  constructor(readonly bytes: Uint8Array) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  u32(): number {
    return this.view.getUint32((this.at += 4) - 4, true);
  }

  /** It is exact only up to 2^53. */
  i64(): number {
    const at = (this.at += 8);
    return this.view.getUint32(at - 8, true) + this.view.getInt32(at - 4, true) * WORD;
  }

  blob(): Uint8Array {
    const length = this.u32();
    return this.bytes.slice(this.at, (this.at += length));
  }

  string(): string {
    const { bytes } = this;
    const length = this.u32();
    const end = (this.at += length);
    let text = "";
    for (let at = end - length; at < end; at++) {
      if (length > SHORT || bytes[at] > 127) return DECODER.decode(bytes.subarray(end - length, end));
      text += String.fromCharCode(bytes[at]);
    }
    return text;
  }
}

export class Writer {
  length = 0;
  bytes = new Uint8Array(256);
  view = new DataView(this.bytes.buffer);

  /** Returns where the room begins. */
  room(size: number): number {
    if ((this.length += size) > this.bytes.length) {
      const old = this.bytes;
      this.bytes = new Uint8Array(2 * this.length);
      this.bytes.set(old);
      this.view = new DataView(this.bytes.buffer);
    }
    return this.length - size;
  }

  u8(value: number): void {
    const at = this.room(1);
    this.bytes[at] = value;
  }

  u32(value: number): void {
    const at = this.room(4);
    this.view.setUint32(at, value, true);
  }

  i64(value: number): void {
    const at = this.room(8);
    this.view.setUint32(at, value, true);
    this.view.setInt32(at + 4, Math.floor(value / WORD), true);
  }

  raw(bytes: Uint8Array): void {
    const at = this.room(bytes.length);
    this.bytes.set(bytes, at);
  }

  blob(bytes: Uint8Array): void {
    this.u32(bytes.length);
    this.raw(bytes);
  }

  string(text: string): void {
    const { length } = text;
    const start = this.room(4 + length);
    const { bytes } = this;
    this.view.setUint32(start, length, true);
    for (let index = 0; index < length; index++) {
      const code = text.charCodeAt(index);
      if (code > 127 || length > SHORT) {
        this.length = start;
        return this.blob(ENCODER.encode(text));
      }
      bytes[start + 4 + index] = code;
    }
  }

  /** Empties it, and returns a copy of what it held. */
  take(): Uint8Array {
    const bytes = this.bytes.slice(0, this.length);
    this.length = 0;
    return bytes;
  }
}
