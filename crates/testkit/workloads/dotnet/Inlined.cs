// Sleeps in a call from an inlined loop, for which the JIT records no line.
using System;
using System.Runtime.CompilerServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

static class Inlined {
    [MethodImpl(NoInlining)]
    static void Wait(int wanted) {
        if (wanted != 3) return;
        Console.WriteLine("ready");
        Thread.Sleep(-1);
    }

    [MethodImpl(AggressiveInlining)]
    static void Each(int[] items, Action<int> action) {
        if (items == null || action == null) return;
        for (int i = 0; i < items.Length; i++) action(items[i]);
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Run(Action<int> wait) {
        wait(0);
        Each(new[] { 1 }, wait);
        wait(0);
        Each(new[] { 3 }, wait); // It sleeps here.
        wait(0);
    }

    static void Main() => Run(Wait);
}
