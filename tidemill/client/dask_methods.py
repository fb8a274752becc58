"""The client's methods for dask's graphs and collections."""

from __future__ import annotations

from typing import Any

from tidemill.client import libraries
from tidemill.client.base import ClientBase


class DaskMethods(ClientBase):
    def get(
        self,
        dsk: Any,
        keys: Any,
        *,
        sync: bool = True,
        asynchronous: bool | None = None,
        **options: Any,
    ) -> Any:
        """Compute keys of a dask graph. This is what a collection's ``.compute()`` calls.

        Parameters
        ----------
        dsk
            The graph, as a mapping from keys to dask's tasks.
        keys
            The key that you want, or nested lists of keys.
        sync
            By default this waits for the values. Pass False to get futures at once.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        **options
            Any of ``resources``, ``retries``, ``priority``, ``workers`` and
            ``allow_other_workers``, as for ``submit``. ``dask.annotate`` overrides them for part
            of a graph.

        Returns
        -------
        object
            The values or their futures, in the same nested lists as ``keys``.

        Examples
        --------
        >>> from operator import add
        >>> client.get({"x": 1, "y": (add, "x", 2)}, ["x", "y"])
        [1, 3]
        """
        self._require_open()
        waiter = self._waiter(asynchronous) if sync else None
        return libraries.dask_adapter().get(self, dsk, keys, waiter, options)

    def compute(
        self,
        collections: Any,
        sync: bool = False,
        optimize_graph: bool = True,
        *,
        traverse: bool = True,
        **options: Any,
    ) -> Any:
        """Start computing dask collections, and return a future for each.

        The result of a future is the collection's whole value, so it must fit in the memory of
        one worker. See "Executors, joblib and dask collections" in the reference.

        Parameters
        ----------
        collections
            A dask array, dataframe, bag or delayed value, an xarray object, or a list of them.
        sync
            Pass True to wait, and get the values instead of futures.
        optimize_graph
            Whether dask optimizes the graph first. It does by default.
        traverse
            By default a nested list, tuple or dict that holds collections becomes one future, of
            the same structure with their values. Pass False to leave it as it is.
        **options
            Any of ``resources``, ``retries``, ``priority``, ``workers`` and
            ``allow_other_workers``, as for ``submit``. ``dask.annotate`` overrides them for part
            of a graph.

        Returns
        -------
        Future, or a list of futures
            One for each collection.

        Examples
        --------
        >>> import dask.array as da
        >>> ones = da.ones(100, chunks=10)
        >>> total, largest = client.compute([ones.sum(), ones.max()])
        >>> print(total.result(), largest.result())
        100.0 1.0
        """
        self._require_open()
        adapter, waiter = libraries.dask_adapter(), self._waiter(None) if sync else None
        return adapter.compute(self, collections, optimize_graph, traverse, waiter, options)

    def normalize_collection(self, collection: Any) -> Any:
        """Return a dask collection that starts from this client's futures, where it has any.

        Parameters
        ----------
        collection
            A dask array, dataframe, bag or delayed value.
        """
        return libraries.dask_adapter().normalize(self, collection)

    def persist(self, collections: Any, optimize_graph: bool = True, **options: Any) -> Any:
        """Start computing dask collections, and keep their parts in the cluster.

        Later work on what this returns starts from those parts, rather than from the beginning.

        Parameters
        ----------
        collections
            A dask array, dataframe, bag or delayed value, an xarray object, or a list of them.
        optimize_graph
            Whether dask optimizes the graph first. It does by default.
        **options
            Any of ``resources``, ``retries``, ``priority``, ``workers`` and
            ``allow_other_workers``, as for ``submit``. ``dask.annotate`` overrides them for part
            of a graph.

        Returns
        -------
        collection, or a list of collections
            The same collections, backed by futures. They are returned at once, and can be used
            for as long as the client is open. Pass them to ``wait`` to wait for them.

        Examples
        --------
        >>> import dask.array as da
        >>> doubled = client.persist(da.arange(100, chunks=10) * 2)
        >>> print(doubled.sum().compute())
        9900
        """
        self._require_open()
        return libraries.dask_adapter().persist(self, collections, optimize_graph, options)
