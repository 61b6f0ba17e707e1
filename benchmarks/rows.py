"""Put records into the package, for the papers' tables.

    python benchmarks/rows.py                     what `sar-topo reproduce` has finished
    python benchmarks/rows.py RUN... mcem-ssdd    finished runs and shipped weights, scored now
    python benchmarks/rows.py --costs             parameters, GFLOPs and latency, on an idle machine

A run that is already in the package is not scored again, and smoke records are never copied.
"""

import argparse

from sar_topo.files import InputError
from sar_topo.papers.costs import Cost
from sar_topo.papers.experiments import jobs_for
from sar_topo.papers.records import (
    SHIPPED_ROWS,
    agree,
    describe_run,
    make_record,
    read_records,
    save_record,
)
from sar_topo.training.predictor import pick_device


def costs():
    """A fresh record for each line of MCEM's Table 4 and TLTA's Table 9."""
    jobs = jobs_for(["mcem-4", "tlta-9"], "laptop", pick_device().type)
    return (job.carry_out(0, None, False) for job in jobs if isinstance(job, Cost))


def own():
    """The records in the runs folder, less costs, which may have been timed beside other work."""
    return [record for record in read_records() if record["yours"] and record["kind"] != "cost"]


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
    parser.add_argument("--costs", action="store_true", help="measure every model's cost again")
    given = parser.parse_args()
    runs = scored(given.sources, given.profile) if given.sources else own()
    for record in costs() if given.costs else runs:
        path = save_record(record, SHIPPED_ROWS)
        print(f"Wrote {path.name} ({record['profile']}, {path.stat().st_size / 1000:.0f} kB)")
