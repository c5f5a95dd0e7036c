// Asking the daemon. The key lives in sessionStorage, which only this tab and this port can read.

export class Gone extends Error {}
export class SignedOut extends Error {}

async function post(name, parameters, secret) {
  let response, answer;
  try {
    const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
    // With no-referrer, some browsers would send `Origin: null`.
    const options = { method: "POST", headers, credentials: "omit", referrerPolicy: "same-origin" };
    response = await fetch(`/api/${name}`, { ...options, body: JSON.stringify(parameters) });
    answer = await response.json();
  } catch {
    throw new Gone("The daemon does not answer.");
  }
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(answer.error);
  return answer.result;
}

export const ask = (name, parameters = {}) => post(name, parameters, sessionStorage.getItem("key"));

/** Trades the link's code, if the address has one, and takes it out of the address. */
export async function enter() {
  const code = /^#code=([\w-]+)$/.exec(location.hash)?.[1];
  if (!code) return;
  history.replaceState(null, "", "/");
  try {
    sessionStorage.setItem("key", await post("enter", {}, code));
  } catch (error) {
    if (!sessionStorage.getItem("key")) throw error;
  }
}
