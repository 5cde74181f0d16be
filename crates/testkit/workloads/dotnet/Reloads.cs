// Loads, runs and frees code again and again, so that each method gets the addresses of an earlier
// one. A method with an even number is called only by Even, and one with an odd number by Odd.
using System;
using System.IO;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Text;
using static System.Runtime.CompilerServices.MethodImplOptions;

public static class Reloads {
    static long total;

    [MethodImpl(NoInlining)]
    static void Spin() { for (int i = 0; i < 4_000_000; i++) total = total * 31 + i; }

    [MethodImpl(NoInlining)]
    static void Even(Action<Action> twin) { twin(Spin); total++; }

    [MethodImpl(NoInlining)]
    static void Odd(Action<Action> twin) { twin(Spin); total++; }

    public static void Loaded000(Action spin) { spin(); total++; }

    static void Replace(byte[] image, byte[] old, byte[] with) { with.CopyTo(image, image.AsSpan().IndexOf(old)); }

    // This assembly again, as the compiler would have made it with another name for that method.
    static Action<Action> Load(AssemblyLoadContext context, string name) {
        Assembly own = typeof(Reloads).Assembly;
        byte[] image = File.ReadAllBytes(own.Location);
        Replace(image, Encoding.ASCII.GetBytes(nameof(Loaded000)), Encoding.ASCII.GetBytes(name));
        Replace(image, own.ManifestModule.ModuleVersionId.ToByteArray(), Guid.NewGuid().ToByteArray());
        Type type = context.LoadFromStream(new MemoryStream(image)).GetType(nameof(Reloads));
        return type.GetMethod(name).CreateDelegate<Action<Action>>();
    }

    static Action<Action> Make(string name) {
        var method = new DynamicMethod(name, null, new[] { typeof(Action) });
        ILGenerator il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Callvirt, typeof(Action).GetMethod("Invoke"));
        il.Emit(OpCodes.Call, typeof(System.Threading.Thread).GetMethod("MemoryBarrier"));
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Action<Action>>();
    }

    [MethodImpl(NoInlining)]
    static void Round(int number) {
        var context = new AssemblyLoadContext(null, isCollectible: true);
        foreach (var twin in new[] { Load(context, $"Loaded{number:000}"), Make($"Made{number:000}") })
            (number % 2 == 0 ? (Action<Action<Action>>)Even : Odd)(twin);
        context.Unload();
    }

    static void Main() {
        for (int number = 1; number <= 80; number++) {
            Round(number);
            for (int i = 0; i < 4; i++) {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }
    }
}
