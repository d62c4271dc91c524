// A directory on one node, in a folder for each namespace. Build it with `wharfinger plugin build`.

import * as dirs from "wharfinger:plugin/dirs@1.1.0";
import * as local from "wharfinger:plugin/local@1.1.0";
import { Description, Outcome, Ownership, Parameter } from "wharfinger:plugin/types@1.1.0";

// A capability that fails throws its error. Let it pass, and the host gets it. A size is a BigInt.

export const backend = {
  describe() {
    const description = new Description("javascript", "0.1.0", "A directory on one node, in JavaScript");
    description.addAccessMode("read-write-once");
    description.addVolumeMode("filesystem");
    description.addParameter(new Parameter("folder", "Where the directory goes. By default the claim's namespace."));
    description.needGrant("dirs", "{ root: /var/lib/wharfinger/volumes }");
    return description;
  },

  provision(volume) {
    const folder = volume.parameter("folder") ?? volume.claimNamespace();
    const directory = dirs.create(`${folder}/${volume.name()}`, new Ownership());
    dirs.limit(directory, volume.size());
    const outcome = new Outcome(volume.size());
    outcome.setSource(local.serve(directory));
    return outcome;
  },

  delete() {
    dirs.remove();
  },
};

export const expansion = {
  expand(volume) {
    dirs.limit(dirs.open(), volume.size());
    return new Outcome(volume.size());
  },
};

export const validation = {
  checkParameters(parameters) {
    const folder = new Map(parameters).get("folder") ?? "";
    if (/^[/.]/.test(folder)) {
      return [["folder", `parameter folder is "${folder}": name a folder below the root`]];
    }
    return [];
  },
};
