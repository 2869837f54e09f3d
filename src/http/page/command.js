// The command that breaks a lease, written so that it runs as it is.

import { fromHex } from "./format.js";

/**
 * @typedef {object} Dialling How the tools reach this server.
 * @property {number} port
 * @property {string | null} address
 * @property {string | null} user
 * @property {boolean} has_tls
 * @property {boolean} needs_certificate
 * @property {boolean} needs_password
 * @property {boolean} may_break
 */

const UNSEEN = /[^\p{L}\p{M}\p{N}\p{P}\p{S} ]|[\p{Default_Ignorable_Code_Point}\ufffd]/u;

/**
 * One word that a shell passes on unchanged. Only what cannot be read is in hex.
 * @type {(text: string, bytes?: Uint8Array) => string}
 */
function shellWord(text, bytes = new TextEncoder().encode(text)) {
  if (/^[\w:./@+,-]+$/.test(text)) return text;
  if (!UNSEEN.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  const spell = (byte) => {
    const character = String.fromCharCode(byte);
    return /[\w:./@+,-]/.test(character) ? character : `\\x${byte.toString(16).padStart(2, "0")}`;
  };
  return `$'${Array.from(bytes, spell).join("")}'`;
}

/**
 * Null if the name has a zero byte, at which a shell would cut it.
 * @type {(lock: { db: number, id: string }, token: number, dialling: Dialling) => string | null}
 */
export function breakCommand({ db, id }, token, { address, port, user, has_tls }) {
  const { text, bytes } = fromHex(id);
  if (bytes.includes(0)) return null;
  const server = address ?? `${location.hostname}:${port}`;
  const words = [
    "leasehold break --url",
    shellWord(`${has_tls ? "rediss" : "redis"}://${server}${db ? `/${db}` : ""}`),
    user && `--user ${shellWord(user)}`,
    text.startsWith("-") && "--",
    shellWord(text, bytes),
    token,
  ];
  return words.filter(Boolean).join(" ");
}

/**
 * What the command needs that the page cannot give it.
 * @type {(dialling: Dialling) => string}
 */
export function needs({ may_break, needs_password, has_tls, needs_certificate }) {
  const hints = [
    !may_break && "Your user may not break leases: set LEASEHOLD_USER to one that may.",
    (needs_password || !may_break) &&
      "It needs the password, in LEASEHOLD_PASSWORD or LEASEHOLD_PASSWORD_FILE.",
    has_tls && "Set LEASEHOLD_CLIENT_TLS_CA if the system does not trust the server's authority.",
    needs_certificate &&
      "It needs a certificate, in LEASEHOLD_CLIENT_TLS_CERT and LEASEHOLD_CLIENT_TLS_KEY.",
  ];
  return hints.filter(Boolean).join(" ");
}
