"""Put records into the package, for the papers' tables.

    python benchmarks/rows.py                     every record in the runs folder's papers/
    python benchmarks/rows.py RUN... mcem-ssdd    finished runs and shipped weights, scored now

A run that is already in the package is not scored again, and smoke records are never copied.
"""

import argparse

from sar_topo.files import InputError
from sar_topo.papers.records import (
    SHIPPED_ROWS,
    agree,
    describe_run,
    make_record,
    read_records,
    save_record,
)


def scored(sources, profile):
    """A record for each source that is finished and not yet in the package."""
    shipped = {record["name"]: record for record in read_records("run") if not record["yours"]}
    for source in sources:
        try:
            run = describe_run(source, profile)
            if run["profile"] == "smoke":
                print(f"{source}: is a smoke run; left out")
            elif run["name"] in shipped and agree(run, shipped[run["name"]]):
                print(f"{source}: is in the package already, as {run['name']}")
            else:
                yield make_record(source, profile=profile)
        except InputError as error:
            print(error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="*", help="run folders, or names of shipped weights")
    parser.add_argument("--profile", help="file the runs under this profile, whatever their recipe")
    given = parser.parse_args()
    own = (record for record in read_records() if record["yours"])
    for record in scored(given.sources, given.profile) if given.sources else own:
        path = save_record(record, SHIPPED_ROWS)
        print(f"Wrote {path.name} ({record['profile']}, {path.stat().st_size / 1000:.0f} kB)")
