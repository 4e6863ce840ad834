"""The generator for a rule whose root op is named only in its PDL text."""

from op_cases import RULE_GENERATORS

RULE_GENERATORS["arg_min_to_arg_max"] = ["arg_min"]
