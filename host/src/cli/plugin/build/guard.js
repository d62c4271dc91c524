// The bindings take whatever is thrown for an error of the WIT's, so the text of any other would be lost.
// biome-ignore lint/correctness/noUnusedVariables: `plugin build` adds the lines that call it.
function guard(name, exported, Failure) {
  if (exported === undefined) {
    throw new Error(`app.js does not export ${name}: add that, or remove it from world.wit`);
  }
  const guarded = (method) => (...values) => {
    try {
      return method.apply(exported, values);
    } catch (thrown) {
      const failure = thrown?.payload ?? thrown;
      if (failure instanceof Failure) {
        throw failure;
      }
      console.error(`${thrown}\n${thrown?.stack ?? ""}`);
      throw new Failure("retry", `the plugin threw ${thrown}`);
    }
  };
  return new Proxy({}, { get: (_, key) => (typeof exported[key] === "function" ? guarded(exported[key]) : exported[key]) });
}
