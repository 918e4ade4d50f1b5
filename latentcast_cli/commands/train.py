"""`latentcast train`"""

import argparse

from latentcast_trainer.presets import CONF, preset_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join(preset_names("recipe")))
    parser.add_argument("settings", nargs="*", metavar="key=value", help="such as steps=1000")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    _, _, keys = (CONF / "config.yaml").read_text().partition("\n\n")
    parser.epilog = f"The keys, with their defaults before a recipe changes them:\n\n{keys}"


def run(args: argparse.Namespace) -> None:
    from latentcast_trainer.run import train_with_log

    train_with_log(args.recipe, args.settings)
