"""A directory on one node, in a folder for each namespace. Build it with `wharfinger plugin build`."""

from wit_world import exports
from wit_world.imports import dirs, local
from wit_world.imports.types import AccessMode, Description, Outcome, Ownership, Parameter, Volume, VolumeMode

# A capability that fails raises its error. Let it pass, and the host gets it.


class Backend(exports.Backend):
    def describe(self) -> Description:
        description = Description("python", "0.1.0", "A directory on one node, in Python")
        description.add_access_mode(AccessMode.READ_WRITE_ONCE)
        description.add_volume_mode(VolumeMode.FILESYSTEM)
        description.add_parameter(Parameter("folder", "Where the directory goes. By default the claim's namespace."))
        description.need_grant("dirs", "{ root: /var/lib/wharfinger/volumes }")
        return description

    def provision(self, volume: Volume) -> Outcome:
        folder = volume.parameter("folder") or volume.claim_namespace()
        directory = dirs.create(f"{folder}/{volume.name()}", Ownership())
        dirs.limit(directory, volume.size())
        outcome = Outcome(volume.size())
        outcome.set_source(local.serve(directory))
        return outcome

    def delete(self, volume: Volume) -> None:
        dirs.remove()


class Expansion(exports.Expansion):
    def expand(self, volume: Volume) -> Outcome:
        dirs.limit(dirs.open(), volume.size())
        return Outcome(volume.size())


class Validation(exports.Validation):
    def check_parameters(self, parameters: list[tuple[str, str]]) -> list[tuple[str, str]]:
        folder = dict(parameters).get("folder", "")
        if folder.startswith(("/", ".")):
            return [("folder", f'parameter folder is "{folder}": name a folder below the root')]
        return []
