// Writes cpu.pprof and heap.pprof with Go's own profiler.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"sort"
	"syscall"
)

type tree struct{ left, right *tree }

var kept []*tree

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

func mix(value int) int { return value * 7919 % 10007 }

func shuffleAndSort() {
	values := make([]int, 20000)
	for index := range values {
		values[index] = mix(index)
	}
	sort.Slice(values, func(a, b int) bool { return values[a] < values[b] })
}

func cpuMilliseconds() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() / 1e6
}

func create(name string) *os.File {
	file, err := os.Create(name)
	check(err)
	return file
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	check(pprof.StartCPUProfile(create("cpu.pprof")))
	for cpuMilliseconds() < 500 {
		pprof.Do(context.Background(), pprof.Labels("phase", "sort"), func(context.Context) {
			shuffleAndSort()
		})
		kept = append(kept[:len(kept)%8], grow(15))
	}
	pprof.StopCPUProfile()
	runtime.GC()
	check(pprof.WriteHeapProfile(create("heap.pprof")))
}
