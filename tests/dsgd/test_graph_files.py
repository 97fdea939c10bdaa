import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dsgd import InputError
from tests.graphs import topology

PAW = nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3), (3, 4)])
NAMED = nx.relabel_nodes(PAW, dict(enumerate(["New York", "Köln", "u", "v", "Oslo"])))
MIXING = (
    np.array([[5, 4, 3, 0, 0], [4, 5, 3, 0, 0], [3, 3, 3, 3, 0], [0, 0, 3, 5, 4], [0, 0, 0, 4, 8]])
    / 12
)
PUSH = [[1 / 3, 0, 1 / 2], [1 / 3, 1 / 2, 0], [1 / 3, 1 / 2, 1 / 2]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="graph.csv", **settings):
        if callable(content):
            content(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return topology(tmp_path / name, **settings)

    return read


WRITERS = {
    "default.edgelist": lambda path: nx.write_edgelist(PAW, path),
    "plain.txt.gz": lambda path: nx.write_edgelist(PAW, path, data=False),
    "commas.csv": lambda path: nx.write_edgelist(NAMED, path, delimiter=","),
    "indexed.csv": lambda path: nx.to_pandas_edgelist(PAW).to_csv(path),
    "named.tsv": lambda path: nx.to_pandas_edgelist(NAMED).to_csv(path, sep="\t", index=False),
    "unnamed.csv": lambda path: pd.DataFrame(PAW.edges).to_csv(path),
    "floats.txt": lambda path: np.savetxt(path, np.array(PAW.edges)),
    "both-ways.txt": lambda path: nx.write_edgelist(PAW.to_directed(), path),
    "graph.graphml": lambda path: nx.write_graphml(NAMED, path),
    "adjacency.txt": lambda path: np.savetxt(path, nx.to_numpy_array(PAW), fmt="%d"),
    "adjacency.csv": lambda path: nx.to_pandas_adjacency(NAMED).to_csv(path),
    "sorted.csv": lambda path: nx.to_pandas_adjacency(NAMED).sort_index().to_csv(path),
    "index-name.csv": lambda path: nx.to_pandas_adjacency(PAW).to_csv(path, index_label="node"),
    "as-r.csv": lambda path: nx.to_pandas_adjacency(NAMED).to_csv(path, index_label=False),
    "frame.csv": lambda path: pd.DataFrame(MIXING).to_csv(path),
    "header.csv": lambda path: pd.DataFrame(MIXING).to_csv(path, index=False),
    "index.csv": lambda path: pd.DataFrame(MIXING).to_csv(path, header=False),
    "german.csv": lambda path: pd.DataFrame(MIXING).to_csv(path, sep=";", decimal=","),
    "windows.csv": lambda path: pd.DataFrame(MIXING).to_csv(path, encoding="utf-16"),
    "matrix.txt": lambda path: np.savetxt(path, MIXING),
    "matrix.npy": lambda path: np.save(path, MIXING),
    "period.npy": lambda path: np.save(path, [MIXING, np.eye(5)]),
    "dense.npz": lambda path: np.savez(path, MIXING),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_matrix(MIXING)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_graph_is_read_as_libraries_write_it(read, name, caplog):
    graph = read(WRITERS[name], name)
    np.testing.assert_allclose(graph.dense(), MIXING, atol=1e-15)
    assert graph.period == 1 + name.startswith("period")
    assert not caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffFrom;To\r\n1;2\r\n1;3\r\n\r\n2;3\r\n3;4\r\n4;5\r\n;\r\n",
        "# Undirected graph\n# FromNodeId\tToNodeId\n0\t1\n0\t2\n1 2\n2\t3\n3\t4  # last\n",
        "Our lab\n\nleft, right\n10, 20\n10, 30\n20, 30\n30, 40\n40, 50",
        "kind,Target,Source\nlan,b,a\nlan,c,a\nwan,c,b\nlan,d,c\nlan,e,d\n",
        "0 1 0.5\n0 2 2\n1 2 1\n2 3 1\n3 4 1\n0 4 0\n",
        "a -- b\na -- c\nb -- c\nc -- d\nd -- e\n",
        "5/12 1/3 1/4 0 0\n1/3 5/12 1/4 0 0\n.25 .25 .25 25% 0\n0 0 1/4 5/12 1/3\n0 0 0 1/3 2/3",
    ],
)
def test_a_graph_is_read_as_people_type_it(read, text):
    np.testing.assert_allclose(read(text).dense(), MIXING, atol=1e-15)


@pytest.mark.parametrize(
    ("text", "args"),
    [
        ("0 1\n1 2\n2 0\n0 2", {"directed": True}),
        ("# Directed graph: g.txt\n0\t1\n1\t2\n2\t0\n0\t2", {}),
        ("a -> b\nb -> c\nc -> a\na -> c", {}),
        ("0,1,1\n0,0,1\n1,0,0", {}),
        ("0,1,2\n0,1,1\n0,0,1\n1,0,0", {}),
        ("0.333,0,0.5\n0.333,0.5,0\n0.333,0.5,0.5", {}),
    ],
)
def test_a_directed_graph_keeps_its_direction(read, text, args):
    np.testing.assert_allclose(read(text, **args).dense(), PUSH, atol=1e-15)


@pytest.mark.parametrize(
    "text",
    ["0 1 0.25\n1 2 0.5", "0 1 {'weight': 0.25}\n1 2 {'weight': 0.5}", "w;u;v\n0,25;0;1\n0,5;1;2"],
)
def test_a_weight_column_can_be_the_mixing_weights(read, text):
    assert (4 * read(text, weights="given").dense()).tolist() == [[3, 1, 0], [1, 1, 2], [0, 2, 2]]


@pytest.mark.parametrize(
    ("text", "workers"),
    [("0 1", 2), ("1", 1), ("0 1\n1 2\n2 0", 3), ("0 1\n2", 3), ("0 1\n1 0", 2)],
)
def test_tiny_files_have_the_right_size(read, text, workers):
    assert read(text).workers == workers


def test_a_skipped_number_is_reported(read, caplog):
    assert read("0 1\n1 3").workers == 3
    assert "has no node 2" in caplog.text


def test_names_that_look_alike_are_joined_or_reported(read, caplog):
    assert read("Köln Oslo\nKo\u0308ln Bern\nBern oslo").workers == 4
    assert "both 'Oslo' and 'oslo'" in caplog.text


ENTITY = '<!DOCTYPE g [<!ENTITY a "b">]><graphml><graph><node id="&a;"/></graph></graphml>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.txt", "# nothing\n", "is empty"),
        ("g.txt", "0 1\n1 2\n2 0\n0 2", "between 2 and 0 both ways.*args.directed"),
        ("g.txt", "0 1\n1 2\n2 3\nthe end", "line 4 .* 'the' among numbered nodes"),
        ("g.txt", "0 1\n1 2\n2 -3", "line 3 .* '-3' where a node belongs"),
        ("g.txt", "0 1 0,5\n1 2 0,5", "line 1 .* '0 1 0'"),
        ("g.txt", "0 1 2 3\n1 2 4\n2 3\n3", "line 1 .* 4 cells"),
        ("g.txt", "(0, 1)\n(1, 2)", "line 1 .* where a node belongs"),
        ("g.txt", "0-1\n1-2\n2-0", "line 1 .* where a node belongs"),
        ("g.txt", "a\nb\nc", "line 1 .* has no edge"),
        ("g.csv", "source,target", "no edge follows"),
        ("g.csv", "0,1\n#REF!,2\n1,2\n2,3", "line 2 .* '#REF!' where a node belongs"),
        ("g.csv", "source,target,weight\n0,1,2\n1,2,", "line 3 .* has no weight"),
        ("g.csv", "0,1,nan\n1,2,1", "line 1 .* 'nan' where a weight belongs"),
        ("g.txt", "left right\na b\nb c", "line 1 .* If it is a header"),
        ("g.txt", "a b lan\nb c wan", "line 1 .* 'lan' where a weight belongs"),
        ("g.txt", "0 1 2\n1 2 2\n2 3 2\n0 1 3", "line 4 .* another weight"),
        ("g.csv", "0.5,0.5,0\n0.5,0.5\n0,0,1", "line 2 .* has 2 cells, and others 3"),
        ("g.csv", "0.5,0.5,0\n0.5,0.5,x\n0,0,1", "line 2 .* 'x' where a number belongs"),
        ("g.csv", "0.5,0.5,0\n0.5,0.2,0.2\n0,0.3,0.7", "row 1 sums to 0.9"),
        ("g.csv", "0.5,0.5,0\n0.5,0.5,0", "shape 2 × 3"),
        ("g.txt", lambda path: nx.write_edgelist(nx.path_graph(5000), path), "4,097 nodes"),
        ("g.gz", lambda path: path.write_bytes(gzip.compress(bytes(2**25 + 1), 1)), "32 MB"),
        ("g.txt", lambda path: path.write_text("0 1\n" * 300_000), "more than 262,144 lines"),
        ("g.bin", b"\x89PNG\r\n\x1a\n\0\0\0", "it is not text"),
        ("g.adjlist", "0 1 2\n1 2\n2", "not in a format"),
        ("g.graphml", ENTITY, "declares XML entities"),
        ("g.graphml", "<graphml><graph>", "cannot read"),
        ("g.npy", lambda path: np.save(path, np.array([PAW], object)), "cannot read"),
        ("g.npy", lambda path: np.save(path, np.array(PAW.edges)), "an array of edges"),
        ("g.npy", b"", "cannot read"),
        ("g.npz", lambda path: np.savez(path, a=MIXING, b=MIXING), "2 arrays"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_a_run_must_have_the_files_number_of_workers(read):
    with pytest.raises(InputError, match="Set workers=3"):
        read("0 1\n1 2", workers=16)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: nx.write_adjlist(nx.cycle_graph(6), path),
        lambda path: nx.write_multiline_adjlist(nx.cycle_graph(6), path),
        lambda path: nx.to_pandas_edgelist(nx.petersen_graph()).to_csv(path, header=False),
        "".join(f"{k} {(k - 1) % 6} {(k + 1) % 6}\n" for k in range(6)),
    ],
)
def test_neighbours_are_not_taken_for_weights(read, write):
    with pytest.raises(InputError, match=r"adjacency lists|weights or nodes"):
        read(write, "graph.txt")


def test_a_sorted_frame_in_python_is_the_same_graph():
    ring = nx.cycle_graph(list("cabfde"))
    frame = ((nx.to_pandas_adjacency(ring) + np.eye(6)) / 3).sort_index()
    for given in (frame, lambda: frame):
        np.testing.assert_allclose(topology(given).dense(), topology(ring).dense())
