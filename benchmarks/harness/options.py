"""The command-line options that the benchmarks share."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from harness.engines import DEFAULT_ENGINES, ENGINES, FREE_LENGTHS, FREE_SIDES, LLAMA_CPP
from harness.machine import usable_cpus


def make_parser(description: str, names_help: str) -> ArgumentParser:
    parser = ArgumentParser(
        description=description, epilog=names_help, formatter_class=RawDescriptionHelpFormatter
    )
    engines = [name for name in ENGINES if name not in (FREE_LENGTHS, FREE_SIDES, LLAMA_CPP)]
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="what to measure; see below")
    add("--engines", nargs="+", choices=engines, default=DEFAULT_ENGINES)
    add_common_options(parser)
    return parser


def add_common_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=int, default=len(usable_cpus()), help="by default one per CPU")
    add("--json", type=Path, metavar="FILE", help="also write every measurement to this file")


def parse(parser: ArgumentParser) -> Namespace:
    options = parser.parse_args()
    if not 1 <= options.threads <= len(usable_cpus()):
        parser.error(f"--threads must be from 1 to {len(usable_cpus())} on this machine")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    return options
