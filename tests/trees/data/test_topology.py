import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import galviz
from galviz.trees.data.layout import compute_layout, find_lineage
from galviz.trees.data.topology import sum_over_subtrees


@st.composite
def draw_table(draw):
    count = draw(st.integers(1, 40))
    descendant = np.array([draw(st.integers(-1, halo - 1)) for halo in range(count)])
    uid = 2**60 + np.array(draw(st.permutations(range(count))))
    masses = [1e9, *(draw(st.sampled_from([0, 1e8, 2e8, 5e8])) for _ in range(count - 1))]
    table = pd.DataFrame(
        {
            "id": uid,
            "desc_id": np.where(descendant < 0, -1, uid[descendant]),
            "mass": masses,
            "z": np.arange(count),
        }
    )
    return table.iloc[draw(st.permutations(range(count)))]


def open_table(table):
    return galviz.open_forest(table, mass_unit="Msun")


def build_graph(table):
    graph = nx.DiGraph(
        [link for link in zip(table["id"], table["desc_id"], strict=True) if link[1] >= 0]
    )
    graph.add_nodes_from(table["id"])
    return graph


@given(draw_table())
def test_each_subtree_is_the_slice_of_ancestors_that_networkx_finds(table):
    forest, graph = open_table(table), build_graph(table)
    assert set(forest.to_networkx().edges) == set(graph.edges)
    assert len(forest.roots) == nx.number_weakly_connected_components(graph)
    for halo, uid in enumerate(forest["uid"].tolist()):
        assert set(forest["uid"][forest.get_subtree_slice(halo)].tolist()) == nx.ancestors(
            graph, uid
        ) | {uid}
        assert nx.descendants(graph, uid) <= set(forest["uid"][find_lineage(forest, halo)].tolist())


@given(draw_table())
def test_depth_first_order_ignores_row_order_and_sorts_progenitors_by_mass(table):
    forest = open_table(table)
    assert forest.fingerprint == open_table(table.iloc[::-1]).fingerprint
    has_descendant = forest["descendant"] >= 0
    assert (
        forest["mass"][has_descendant] <= forest["mass"][forest["descendant"][has_descendant] + 1]
    ).all()


@given(draw_table())
def test_selecting_halos_gives_the_subgraph(table):
    forest = open_table(table)
    keep = forest["mass"] > 1e8
    expected = build_graph(table).subgraph(forest["uid"][keep].tolist())
    assert set(forest.select(keep).to_networkx().edges) == set(expected.edges)


@given(draw_table(), st.integers(3, 40))
def test_a_pruned_layout_is_connected_and_counts_hidden_halos(table, max_halos):
    forest = open_table(table)
    halos = forest.get_subtree_slice(forest.roots[0])
    layout = compute_layout(forest, 0, max_halos, selected_halo=halos.stop - 1)
    assert (layout["link"] < 0).sum() == 1
    assert halos.stop - 1 in layout["position"]
    assert layout.sizes["halo"] + layout.attrs["hidden_halos"] == halos.stop


@given(draw_table())
def test_subtree_sum_equals_the_sum_over_networkx_ancestors(table):
    forest, graph = open_table(table), build_graph(table)
    mass = table.set_index("id")["mass"]
    expected = [mass[[uid, *nx.ancestors(graph, uid)]].sum() for uid in forest["uid"].tolist()]
    assert sum_over_subtrees(forest["mass"], forest["subtree_size"]).tolist() == expected


@given(draw_table())
def test_dataframe_has_the_input_links_and_reopens_as_the_same_forest(table):
    forest = open_table(table)
    frame = forest.to_dataframe()
    expected = table.set_index("id").loc[forest["uid"], "desc_id"].tolist()
    assert forest["desc_uid"].tolist() == frame["desc_uid"].tolist() == expected
    assert "desc_uid" in forest and forest.get_unit("desc_uid") == ""
    assert frame.attrs["units"]["mass"] == "Msun"
    assert open_table(frame)["uid"].tolist() == forest["uid"].tolist()


def test_a_tree_of_depth_100_000_opens_and_has_a_layout():
    ids = np.arange(100_000)
    forest = open_table(
        pd.DataFrame({"id": ids, "desc_id": ids - 1, "mass": 1e12 - ids, "redshift": ids / 1e4})
    )
    assert forest.trees["halos"].tolist() == [100_000]
    assert compute_layout(forest, 0).sizes["halo"] <= 2501


def test_the_table_of_trees_matches_a_hand_calculation():
    table = pd.DataFrame(
        [(1, -1, 10, 0), (2, 1, 8, 1), (3, 1, 1, 1), (4, 2, 5, 2), (5, 2, 2, 2), (6, 4, 3, 3)],
        columns=["id", "desc_id", "mass", "z"],
    )
    row = galviz.open_forest(table, mass_unit="1e10 Msun").trees.iloc[0]
    assert row[
        ["mass", "halos", "mergers", "half_mass_redshift", "last_major_merger_redshift"]
    ].tolist() == [1e11, 6, 2, 2, 1]


def test_cosmic_time_is_that_of_astropy(forest):
    from astropy.cosmology import FlatLambdaCDM

    expected = FlatLambdaCDM(67.74, 0.3089).age(forest["redshift"][:50]).value
    np.testing.assert_allclose(forest.compute_cosmic_time(slice(50)), expected, rtol=1e-5)


def test_the_synthetic_forest_has_high_redshift_dwarf_galaxies_and_is_seeded():
    forest = galviz.synthetic_forest()
    stars = forest["stellar_mass"]
    assert forest.synthetic and "Synthetic" in repr(forest)
    assert forest["redshift"].min() >= 9
    assert (stars == 0).mean() > 0.5
    assert 2.5 < np.median(np.log10(stars[stars > 0])) < 3.5
    assert (stars + forest["gas_mass"] < 0.2 * forest["mass"]).mean() > 0.99
    assert galviz.StellarMassModel(preset="paper").cuts.count_selection(forest)["trees"] > 200
    assert (
        forest.fingerprint
        == galviz.synthetic_forest().fingerprint
        != galviz.synthetic_forest(seed=1).fingerprint
    )


@pytest.mark.parametrize("halos", [1, 777, 50_000])
def test_the_synthetic_forest_has_the_requested_halo_count(halos):
    assert len(galviz.synthetic_forest(halos)) == halos
