// Talking to the program. Addresses are relative, so each carries the page's token.

export class Unreachable extends Error {}

async function ask(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch {
    throw new Unreachable();
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function get(address) {
  return (await ask(address)).json();
}

export async function getPicture(address) {
  return createImageBitmap(await (await ask(address)).blob());
}

export async function post(address, value = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await ask(address, { method: "POST", headers, body: JSON.stringify(value) })).json();
}
