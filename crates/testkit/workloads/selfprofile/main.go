// Writes cpu.pprof and heap.pprof with Go's own profiler.
// Given an argument, it writes Go's other formats instead.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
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

func writeOtherFormats() {
	for _, name := range []string{"heap", "goroutine", "mutex"} {
		check(pprof.Lookup(name).WriteTo(create(name+".1"), 1))
	}
	check(pprof.Lookup("goroutine").WriteTo(create("goroutine.2"), 2))
	check(trace.Start(create("trace")))
	trace.Stop()
}

func main() {
	if len(os.Args) > 1 {
		writeOtherFormats()
		return
	}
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
