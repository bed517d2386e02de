"""`lint-imports` keeps the folders one-way. Within a folder, cycles must stay small."""

import grimp
from scipy.sparse import csgraph, dok_array

MOST_FILES = 6


def test_no_cycle_has_more_than_six_files():
    """Imports inside functions count, and so do those for the type checker alone."""
    graph = grimp.build_graph("tensmith", cache_dir=None)
    number = {module: i for i, module in enumerate(sorted(graph.modules))}
    assert "tensmith.lowering.schedule.fusion" in number
    imports = dok_array((len(number), len(number)))
    for module, i in number.items():
        for imported in graph.find_modules_directly_imported_by(module):
            imports[i, number[imported]] = 1
    count, cycle_of = csgraph.connected_components(imports, connection="strong")
    cycles = [[module for module, i in number.items() if cycle_of[i] == n] for n in range(count)]
    assert [cycle for cycle in cycles if len(cycle) > MOST_FILES] == []
