// A benchmark that allocates, and one that does not.
package tree

import "testing"

type node struct{ left, right *node }

var kept *node

func build(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{build(depth - 1), build(depth - 1)}
}

func size(tree *node) int {
	if tree == nil {
		return 0
	}
	return size(tree.left) + size(tree.right) + 1
}

func BenchmarkBuild(b *testing.B) {
	for range b.N {
		kept = build(12)
	}
}

var tree = build(12)

func BenchmarkWalk(b *testing.B) {
	for range b.N {
		size(tree)
	}
}
