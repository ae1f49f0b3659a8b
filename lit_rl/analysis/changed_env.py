"""Another env for a saved policy than the one that it was trained on."""

from contextlib import closing
from dataclasses import replace
from typing import Any, get_args

from lit_rl.core import EnvSpec, TeamSpec
from lit_rl.core.nests import leaves_by_name
from lit_rl.envs import Backend, EnvSource
from lit_rl.envs.opponents import Fixed
from lit_rl.errors import SetupError, suggestion
from lit_rl.networks import Policy, TeamPolicy

KINDS = {"env_id": str, "backend": str, "env_kwargs": dict, "wrappers": list, "agent_groups": dict}


def changed_source(source: EnvSource, changes: list[tuple[str, Any]]) -> EnvSource:
    """`env_kwargs.NAME` changes one argument, and keeps the others."""
    settings: dict[str, Any] = {}
    for flag, value in changes:
        name, _, key = flag.partition(".")
        if name not in KINDS or (key and name != "env_kwargs"):
            raise SetupError(f"--data.{flag} is none of {', '.join(KINDS)}.{suggestion(name, KINDS)}")
        if key:
            value = settings.get(name, source.env_kwargs) | {key: value}
        value = KINDS[name]() if value is None and name in ("env_kwargs", "wrappers") else value
        if not isinstance(value, KINDS[name]) or (name == "backend" and value not in get_args(Backend)):
            raise SetupError(f"--data.{name} cannot be {value!r}.")
        settings[name] = value
    if settings.get("env_id", source.env_id) != source.env_id:
        settings = {"backend": "auto", "opponents": None, "rivals": []} | settings
    elif source.backend == "envpool" and settings.get("wrappers"):
        settings = {"backend": "auto"} | settings
    changed = replace(source, **settings)
    # `auto` stays with the run's simulator where that has the env.
    return replace(changed, backend=changed.choose_backend(2 if source.backend == "envpool" else 1))


def against(source: EnvSource, policy: Policy | TeamPolicy, opponent: Any) -> EnvSource:
    if isinstance(policy, TeamPolicy):
        return replace(source, rivals=[str(opponent)])
    return replace(source, opponents=Fixed(opponent))


def fitted(policy: Policy | TeamPolicy, source: EnvSource, float_type: str) -> tuple[Any, EnvSource]:
    """The policy for this env, which may have other numbers of agents, or an error that names a misfit."""
    source = replace(source, spec=None)
    with closing(source.make(1, float_type)) as envs:
        found = envs.spec
    if isinstance(found, EnvSpec):
        single = policy.member_for(None) if isinstance(policy, TeamPolicy) else policy
        _require_fit(single.acting_spec, found)
        return single, source
    members = policy.members if isinstance(policy, TeamPolicy) else {}
    if missing := [group for group in found.groups if group not in members]:
        raise SetupError(f"The env has the group of agents {missing[0]!r}, for which this run has no policy.")
    for group, spec in found.groups.items():
        _require_fit(members[group].acting_spec, spec)
    own = {group: members[group] for group in found.groups}
    return TeamPolicy(TeamSpec({group: each.spec for group, each in own.items()}, found.agents), own), source


def _require_fit(own: EnvSpec, found: EnvSpec) -> None:
    def shapes(spec: EnvSpec) -> dict[str, Any]:
        return {name: (leaf.shape, leaf.categories) for name, leaf in leaves_by_name(spec.obs).items()}

    given = shapes(found)
    for name, (shape, categories) in shapes(own).items():
        if name not in given or given[name][0] != shape:
            there = f"its shape is {given[name][0]}" if name in given else f"it has only {', '.join(given)}"
            raise SetupError(f"The policy takes {name} of the shape {shape}, but in this env {there}.")
        if given[name][1] != categories:
            raise SetupError(f"In this env, {name} takes other discrete values than the policy knows.")
    if found.action != own.action or found.mask != own.mask:
        raise SetupError(
            f"The policy has other actions or masks than this env: {own.action}, not {found.action}."
        )
