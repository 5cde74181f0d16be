// Reaches Spin in many ways, and writes each stack trace that it has there to `truth`.
// With a number, it spins for that many milliseconds of CPU time. With `park`, a thread sleeps at the
// end of each way.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;
#if FSHARP
using Microsoft.FSharp.Collections;
using Microsoft.FSharp.Core;
#endif
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Tests;

public class Box<TKey, TValue> {
    public class Lid<TColour> {
        [MethodImpl(NoInlining)]
        public Lid() {
            Calls.Spin();
            Calls.total++;
        }
    }
}

public static class Calls {
    public static long total;
    static bool parks;
    static readonly HashSet<string> traces = new();
    static readonly SemaphoreSlim parked = new(0);
    static readonly Action dynamicMethod = MakeDynamicMethod(), emitted = Emit();

    static string NameOf(Type type) {
        string outer = type.IsNested ? NameOf(type.DeclaringType) : type.Namespace;
        var own = type.GetGenericArguments().Skip(type.DeclaringType?.GetGenericArguments().Length ?? 0);
        string name = type.Name.Split('`')[0] + (type.Name.Contains('`') ? $"<{string.Join(",", own)}>" : "");
        return outer == null ? name : $"{outer}.{name}";
    }

    static string Describe(StackFrame frame, int line) {
        MethodBase method = frame.GetMethod();
        if (method.DeclaringType == null) return method.Name;
        string file = Path.GetFileName(frame.GetFileName()) ?? method.Module.Assembly.GetName().Name + ".dll";
        return $"{NameOf(method.DeclaringType)}.{method.Name} {file} {(line > 0 ? line : frame.GetFileLineNumber())}";
    }

    [MethodImpl(NoInlining)]
    static void Tell(int line) {
        var frames = new StackTrace(2, true).GetFrames().Select((frame, depth) => Describe(frame, depth == 0 ? line : 0));
        lock (traces) traces.Add(string.Join(";", frames.Reverse()));
    }

    static int Here([CallerLineNumber] int line = 0) => line;

    // In an exception handler, a stack trace has the line that threw. So a handler gives its own.
    [MethodImpl(NoInlining)]
    public static void Spin(int line = 0) {
        Tell(line);
        if (parks) {
            parked.Release();
            Thread.Sleep(Timeout.Infinite);
        }
        long x = total;
        for (int i = 0; i < 1_000_000; i++) x = x * 31 + (x >> 7) + i;
        total = x;
    }

    [MethodImpl(NoInlining)]
    static int Descend(int depth) {
        if (depth > 0) return Descend(depth - 1) + 1;
        Spin();
        return 0;
    }

    [MethodImpl(NoInlining)]
    static void Recursion() { total += Descend(5); }

    [MethodImpl(NoInlining)]
    static void Generics() { GC.KeepAlive(new Box<string, int>.Lid<long>()); total++; }

    [MethodImpl(NoInlining)]
    static void Lambda() {
        int step = 1;
        Array.ForEach(new[] { "a" }, _ => {
            Local();
            total += step;
        });
        total++;

        [MethodImpl(NoInlining)]
        static void Local() { Spin(); total++; }
    }

    static IEnumerable<int> Items() {
        yield return 1;
        Spin();
        yield return 2;
    }

    [MethodImpl(NoInlining)]
    static void Iterator() { total += Items().Sum(); }

    static async Task Later() {
        await Task.Yield();
        Spin();
        total++;
    }

    [MethodImpl(NoInlining)]
    static void Async() { Later().Wait(); }

    [MethodImpl(NoInlining)]
    static void Throw() { throw new InvalidOperationException(); }

    [MethodImpl(NoInlining)]
    static void Handle(int depth) {
        try {
            if (depth == 0) Throw();
            else Handle(depth - 1);
        } catch (InvalidOperationException) {
            if (depth == 0) throw;
            Spin(Here());
        }
    }

    [MethodImpl(NoInlining)]
    static void Catch() { Handle(2); total++; }

    [MethodImpl(NoInlining)]
    static void Finally() {
        try {
            try { Throw(); }
            finally { Spin(Here()); total++; }
        } catch (InvalidOperationException) { total++; }
    }

    [MethodImpl(NoInlining)]
    static int Length(int[] array) { return array.Length; }

    [MethodImpl(NoInlining)]
    static void Fault() {
        try { total += Length(null); }
        catch (NullReferenceException) { Spin(Here()); }
    }

    // By the time of its call, it has been replaced on the stack.
    [MethodImpl(NoInlining)]
    static void Loop() {
        for (int i = 0; i < 100_000; i++)
            if (i == 99_000) Spin();
    }

    [MethodImpl(NoInlining)]
    static void StackAlloc() {
        Span<long> room = stackalloc long[100 + (int)(total & 63)];
        Spin();
        total += room[3];
    }

    [DllImport("libc")]
    static extern unsafe void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    [DllImport("libc")]
    static extern long clock();

    [UnmanagedCallersOnly]
    static unsafe int Compare(int* a, int* b) {
        Spin();
        return *a - *b;
    }

    [MethodImpl(NoInlining)]
    static unsafe void Callback() {
        int* items = stackalloc int[] { 2, 1 };
        qsort(items, 2, sizeof(int), &Compare);
    }

    static void CallSpin(ILGenerator il) {
        il.Emit(OpCodes.Ldc_I4_0);
        il.Emit(OpCodes.Call, typeof(Calls).GetMethod(nameof(Spin)));
        il.Emit(OpCodes.Call, typeof(Thread).GetMethod(nameof(Thread.MemoryBarrier)));
        il.Emit(OpCodes.Ret);
    }

    static Action MakeDynamicMethod() {
        var method = new DynamicMethod("MadeAtRunTime", null, null);
        CallSpin(method.GetILGenerator());
        return method.CreateDelegate<Action>();
    }

    static Action Emit() {
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Emitted"), AssemblyBuilderAccess.Run);
        TypeBuilder type = assembly.DefineDynamicModule("Emitted").DefineType("Tests.Proxy");
        CallSpin(type.DefineMethod("Forward", MethodAttributes.Public | MethodAttributes.Static).GetILGenerator());
        return type.CreateType().GetMethod("Forward").CreateDelegate<Action>();
    }

    [MethodImpl(NoInlining)]
    static void Dynamic() { dynamicMethod(); total++; }

    [MethodImpl(NoInlining)]
    static void Emitted() { emitted(); total++; }

#if FSHARP
    // F#'s library is compiled ahead of time, and has its PDB in it.
    [MethodImpl(NoInlining)]
    static void Ahead() {
        var spin = FuncConvert.FromAction<int>(_ => { Spin(); total++; });
        SeqModule.Iterate(FuncConvert.FromAction<int[]>(row => { ArrayModule.Iterate(spin, row); total++; }), new[] { new[] { 1 } });
    }
#endif

    static void Main(string[] arguments) {
        Action[] ways = {
            Recursion, Generics, Lambda, Iterator, Async, Catch, Finally, Fault, Loop, StackAlloc, Callback,
            Dynamic, Emitted,
#if FSHARP
            Ahead,
#endif
        };
        parks = arguments[0] == "park";
        if (parks) {
            foreach (Action way in ways) {
                new Thread(new ThreadStart(way)).Start();
                parked.Wait();
            }
        } else {
            long end = clock() + 1000 * long.Parse(arguments[0]);
            for (int round = 0; round < 30 || clock() < end; round++)
                foreach (Action way in ways) way();
        }
        File.WriteAllLines("truth", traces);
        Console.WriteLine("ready");
    }
}
